import numpy as np
from numpy.typing import NDArray

from xfleet.xspace import Times

_Rows = NDArray[np.intp]

def add_segments(
    segments: tuple[Times, Times, Times, Times],
    row_of_op: _Rows,
    column_of_slot: _Rows,
    by_op: Times,
    by_cell: Times,
    ran_in_step: NDArray[np.uint8],
) -> None: ...
def keep_what_is_waited_for(
    by_step: Times,
    rows: _Rows,
    columns: _Rows,
    is_collective: NDArray[np.uint8],
    self_ps: Times,
    exposed_ps: Times,
) -> None: ...
