from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from xfleet.xspace import Plane

class Syntax(IntEnum):
    JSON = ...
    ARGS = ...
    PROTO = ...
    PERFETTO = ...

class Texts:
    def __init__(self, texts: list[bytes]) -> None: ...

class Renderer:
    def __init__(
        self,
        syntax: Syntax,
        plane: Plane,
        heads: Texts,
        first_key: NDArray[np.int64],
        keys: Texts,
        refs: dict[int, bytes],
    ) -> None: ...
    def add_arrows(self, first: NDArray[np.int64], number: NDArray[np.int64]) -> None: ...
    def block(
        self, rows: NDArray[np.uint32], threads: NDArray[np.uint32], process: int, shift: int
    ) -> tuple[bytearray, int]: ...

def end_packets(
    end_ps: NDArray[np.int64], tracks: NDArray[np.uint32], sequence: int
) -> bytearray: ...
