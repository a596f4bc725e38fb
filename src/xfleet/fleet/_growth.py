"""Whether it is all the ops that got slower, or only some."""

import numpy as np

from xfleet.lockstep import Floats

_NEARLY_ALL = 0.8
_STANDS_OUT = 0.25  # Of all the growth, beyond an op's own part in it.


def all_grew(usual: Floats, growth: Floats) -> bool:
    """Whether nearly all the time is in ops that have at least half their part in the growth."""
    if np.count_nonzero(usual) < 2:
        return False
    part = usual * growth.sum() / usual.sum()
    if (growth - part).max() > _STANDS_OUT * growth.sum():
        return False
    grown = np.where(growth > part / 2, usual, 0)
    longest = usual.argmax()  # It may dwarf the rest, which must have grown too.
    rest_grew = 2 * (grown.sum() - grown[longest]) >= usual.sum() - usual[longest]
    return bool(grown.sum() >= _NEARLY_ALL * usual.sum() and rest_grew)
