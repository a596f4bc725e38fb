"""Pure functions from a `Run` to records: no store, no SQL and no English."""

from xfleet.analysis._breakdown import (
    BudgetPart,
    Total,
    budget,
    flop_utilization,
    totals_by_scope,
    totals_by_source,
)
from xfleet.analysis._collectives import clock_offsets, collectives
from xfleet.analysis._doubts import CAVEATS, Conclusion
from xfleet.analysis._explain import explain
from xfleet.analysis._finding import DOUBT, Evidence, Finding
from xfleet.analysis._op_changes import (
    REMAINDER,
    Account,
    By,
    OpChange,
    account_for,
    cause_of_change,
)
from xfleet.analysis._op_times import Measure, OpCost, OpTimes, op_times
from xfleet.analysis._overview import Lane, Overview, Timeline, overview
from xfleet.analysis._step_changes import Obstacle, Pair, StepChange, obstacles, step_changes
from xfleet.analysis._stragglers import lockstep_of
from xfleet.analysis._summary import StepSeries, Summary, job_of, program, summarize
from xfleet.analysis._trend import (
    JobTrend,
    KindTrend,
    OwnJob,
    PastRun,
    TrendRow,
    TypicalStep,
    Untagged,
    in_order,
    job_trend,
    runs_by_job,
    split_jobs,
    trend_rows,
)

__all__: list[str] = []
