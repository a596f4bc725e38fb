"""Questions to an output folder."""

from xfleet.fleet._budget import BUDGET_LABELS, BudgetLine, budget_lines
from xfleet.fleet._by_run import changed_runs, store_runs, top_findings
from xfleet.fleet._coverage import NewNode, new_nodes
from xfleet.fleet._diff import Diff, OpChange, StepChange, compare, diff_runs, step_changes
from xfleet.fleet._fleet import Fleet, fleet_of, views_of, write_report
from xfleet.fleet._forget import Criteria, Forgotten, forget_runs
from xfleet.fleet._jobs import uncompared_runs
from xfleet.fleet._merge import Alignment, MergedTrace, format_for
from xfleet.fleet._modules import extract_module, list_buffers, list_modules
from xfleet.fleet._names import resolve_run, runs_of
from xfleet.fleet._overview import Lane, OpRow, Overview, Timeline, load_overviews
from xfleet.fleet._run_data import RunData, load_runs
from xfleet.fleet._stragglers import Straggler, Stragglers, find_stragglers, stragglers_of
from xfleet.fleet._summarized import SummarizedViews
from xfleet.fleet._tables import all_tables, table_named
from xfleet.fleet._trend import PastRun, TrendRow, examine_job, find_trend, history, runs_by_job

__all__ = [
    "Diff",
    "Fleet",
    "NewNode",
    "OpChange",
    "StepChange",
    "Straggler",
    "Stragglers",
    "diff_runs",
    "find_stragglers",
    "new_nodes",
    "write_report",
]
