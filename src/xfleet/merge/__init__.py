"""One trace of several hosts, on one clock."""

from xfleet.merge._alignment import Alignment
from xfleet.merge._trace import MergedTrace, format_for

__all__: list[str] = []
