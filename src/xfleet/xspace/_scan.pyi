import numpy as np
from numpy.typing import NDArray

class MalformedError(ValueError): ...

def separate(message: memoryview, number: int) -> tuple[NDArray[np.int64], bytes, int]: ...
def body(message: memoryview, position: int) -> slice[int, int, None]: ...
def events(
    plane: memoryview,
    positions: NDArray[np.uint32],
    stat_ids: NDArray[np.int64],
    is_label: NDArray[np.uint8],
    offset: NDArray[np.int64],
    duration: NDArray[np.int64],
    kind: NDArray[np.int32],
) -> NDArray[np.int64]: ...
def referred_sizes(
    plane: memoryview,
    positions: NDArray[np.uint32],
    stat_ids: NDArray[np.int64],
    sizes: NDArray[np.int64],
) -> NDArray[np.int64]: ...
def integers(
    plane: memoryview,
    positions: NDArray[np.uint32],
    stat_ids: NDArray[np.int64],
    values: NDArray[np.int64],
    may_repeat: bool,
) -> None: ...
def texts(
    plane: memoryview, positions: NDArray[np.uint32], stat_ids: NDArray[np.int64]
) -> tuple[list[bytes], NDArray[np.int64]]: ...
