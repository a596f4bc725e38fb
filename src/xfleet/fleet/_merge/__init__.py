"""One trace of several hosts, on one clock."""

from xfleet.fleet._merge._alignment import Alignment
from xfleet.fleet._merge._trace import MergedTrace, format_for
