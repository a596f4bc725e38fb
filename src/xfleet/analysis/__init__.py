"""Pure functions from a `Run` to records: no store, no SQL and no English."""

from xfleet.analysis._breakdown import (
    BudgetPart,
    budget,
    costed_share,
    flop_utilization,
    scopes,
    sources,
)
from xfleet.analysis._collectives import clock_offsets, collectives
from xfleet.analysis._doubts import CAVEATS
from xfleet.analysis._explain import explain, first_to_fix
from xfleet.analysis._finding import DOUBT, Evidence, Finding
from xfleet.analysis._fix import Change, Selection
from xfleet.analysis._gains import Replayable, replayable, top_gain_ms
from xfleet.analysis._history import PastRun, as_past, history, job_of, runs_by_job
from xfleet.analysis._op_changes import (
    Account,
    By,
    ByCall,
    OpChange,
    account_for,
    cause_of_change,
    changes_by_call,
    times_behind,
)
from xfleet.analysis._op_times import Measure, OpCost, OpTimes, op_times
from xfleet.analysis._outcomes import Outcome, Shrunk, outcome
from xfleet.analysis._overview import Lane, Overview, Timeline, WorkerRow, overview
from xfleet.analysis._run_graph import ReplayedKind, RunGraph, run_graph
from xfleet.analysis._step_changes import Obstacle, Pair, StepChange, obstacles, step_changes
from xfleet.analysis._stragglers import lockstep_of
from xfleet.analysis._summary import StepSeries, Summary, summarize
from xfleet.analysis._trend import JobTrend, KindTrend, Shift, TrendRow, job_trend, trend_rows
from xfleet.analysis._what_if import (
    Bound,
    Prediction,
    Scenario,
    critical_path,
    critical_spans,
    names_in,
)

__all__: list[str] = []
