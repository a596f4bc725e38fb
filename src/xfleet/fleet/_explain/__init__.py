"""Why a run's step takes as long as it does. docs/explain.md has the rules."""

from xfleet.fleet._explain._finding import Finding
from xfleet.fleet._explain._summary import OpCost, StepSummary, summaries_of
from xfleet.fleet._explain._tables import (
    BUDGETS,
    FINDINGS,
    SCOPES,
    SOURCES,
    findings_of,
    flop_utilization,
    peaks_of,
)
