"""Questions to an output folder."""

from xfleet.fleet._coverage import NewNode, new_nodes
from xfleet.fleet._diff import Diff, OpChange, diff_runs
from xfleet.fleet._report import write_report
from xfleet.fleet._stragglers import Straggler, Stragglers, find_stragglers
from xfleet.fleet._views import Fleet

__all__ = [
    "Diff",
    "Fleet",
    "NewNode",
    "OpChange",
    "Straggler",
    "Stragglers",
    "diff_runs",
    "find_stragglers",
    "new_nodes",
    "write_report",
]
