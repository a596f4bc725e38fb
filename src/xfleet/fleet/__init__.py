"""An output folder, and a function for each question to it."""

from xfleet.analysis import BudgetPart, Finding, OpChange, StepChange, TrendRow
from xfleet.fleet._coverage import NewNode, new_nodes
from xfleet.fleet._fleet import Fleet, results_of, views_of, write_report
from xfleet.fleet._modules import extract_module, list_buffers, list_modules
from xfleet.fleet._questions import (
    Diff,
    Explanation,
    Straggler,
    Stragglers,
    Trend,
    diff_runs,
    explain_run,
    find_stragglers,
    find_trend,
)
from xfleet.fleet._what_if import PredictedStep, WhatIf, what_if

__all__ = [
    "BudgetPart",
    "Diff",
    "Explanation",
    "Finding",
    "Fleet",
    "NewNode",
    "OpChange",
    "PredictedStep",
    "StepChange",
    "Straggler",
    "Stragglers",
    "Trend",
    "TrendRow",
    "WhatIf",
    "diff_runs",
    "explain_run",
    "find_stragglers",
    "find_trend",
    "new_nodes",
    "what_if",
    "write_report",
]
