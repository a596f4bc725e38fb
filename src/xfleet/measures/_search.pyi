import numpy as np
from numpy.typing import NDArray

from xfleet.xspace import Mask, Times

def counts_until(among: Times, times: Times) -> NDArray[np.intp]: ...
def covered(start: Times, end: Times, since: Times, until: Times) -> Times: ...
def paint(
    start: Times, end: Times, label: NDArray[np.int32], times: Times, labels: NDArray[np.int32]
) -> Mask: ...
