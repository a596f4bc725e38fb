from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from xfleet.xspace._model import Plane

class Syntax(IntEnum):
    JSON = ...
    ARGS = ...
    PROTO = ...

class Renderer:
    def __init__(
        self,
        syntax: Syntax,
        plane: Plane,
        heads: list[bytes],
        first_key: list[int],
        keys: list[bytes],
        refs: dict[int, bytes],
    ) -> None: ...
    def block(
        self, rows: NDArray[np.uint32], threads: NDArray[np.uint32], process: int, shift: int
    ) -> tuple[bytearray, int]: ...
