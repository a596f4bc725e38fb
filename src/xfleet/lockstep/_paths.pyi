import numpy as np
from numpy.typing import NDArray

_Ids = NDArray[np.int32]
_Floats = NDArray[np.float64]

def edges_in_order(source: _Ids, target: _Ids, by_time: _Ids) -> _Ids:
    """Each edge after all those into its source, without any that would close a circle."""

def relax(order: _Ids, source: _Ids, target: _Ids, length: _Floats, time: _Floats) -> _Ids:
    """Puts each node's `time` off until its last edge has come in, and returns that edge or -1."""

def path_to(node: int, last_edge: _Ids, source: _Ids) -> _Ids:
    """The edges that decide when a node is reached, in order."""
