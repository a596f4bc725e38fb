"""Bounds the kinds of event that Python works on. Names that hold an id can come to millions."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from xfleet import limits
from xfleet.xspace._kinds import Kind, Signature, renumber
from xfleet.xspace._model import Times

OTHER_NAMES = Kind("(other names)", "", {}, Signature(0, (), {}, None))
_KEPT_ONE_IN = 16  # Past the limit the names are ids, and more of them would say no more.


def most_kinds(plane_sizes: Sequence[int]) -> list[int]:
    """What each plane may have of the file's allowance: by its size, but at least an equal part."""
    total = sum(plane_sizes)
    allowance = limits.KINDS + total // limits.BYTES_A_KIND
    return [
        max(allowance // len(plane_sizes), allowance * size // max(total, 1))
        for size in plane_sizes
    ]


def keep_longest(kind: NDArray[np.int32], duration: Times, most: int) -> NDArray[np.intp]:
    """The kinds with the most time. `kind` is renumbered, with one more number for all the rest."""
    time = np.bincount(kind, duration)
    kept = np.sort(np.argsort(-time, kind="stable")[: most // _KEPT_ONE_IN])
    numbers = np.full(len(time), len(kept), np.int32)
    numbers[kept] = np.arange(len(kept))
    renumber(kind, numbers)
    return kept
