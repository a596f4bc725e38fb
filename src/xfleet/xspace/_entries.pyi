from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

def hashed(plane: memoryview, positions: NDArray[np.int64]) -> NDArray[np.int64]: ...
def described(
    plane: memoryview, positions: NDArray[np.int64]
) -> tuple[list[str], list[str], list[bytes]]: ...
def stats(
    message: bytes | memoryview, number: int, name_of: Callable[[int], str]
) -> list[tuple[str, int | float | str | bytes] | None]: ...
