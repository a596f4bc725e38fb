import numpy as np
from numpy.typing import NDArray

def delays(
    edges: NDArray[np.intp],
    meeting: NDArray[np.intp],
    is_need: NDArray[np.uint8],
    progress: NDArray[np.float64],
    transfer: NDArray[np.float64],
    start: NDArray[np.float64],
) -> NDArray[np.float64]:
    """How far behind its own progress a worker is, once it has passed each mark.

    The marks of worker `i` are `edges[i]:edges[i + 1]`. At a mark it either arrives at a meeting,
    or needs its result, which is there `transfer` after the last has arrived.
    """
