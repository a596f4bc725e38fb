"""One trace of several hosts of a run, side by side on one clock."""

from xfleet.merge._alignment import Alignment
from xfleet.merge._focus import Focus
from xfleet.merge._trace import MergedTrace, format_for

__all__: list[str] = []
