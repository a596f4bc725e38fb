"""The steps of one run, as host-by-step matrices."""

import difflib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from xfleet._errors import XfleetError
from xfleet.fleet._statistics import Floats, lower_median
from xfleet.fleet._views import Fleet
from xfleet.measures._steps import EXECUTIONS
from xfleet.xspace._model import Times

PS_PER_MS = 1e9


class StepTimes(NamedTuple):
    """In milliseconds, with NaN where a host lacks a step. A host is its slowest device."""

    run: str
    hosts: list[str]
    steps: Times
    duration: Floats
    period: Floats  # With the gap before the step.
    wait: Floats  # In exposed collectives.
    work: Floats  # The duration less the wait.
    has_markers: bool
    idle: Floats  # With no op running, in the step or in the gap before it.


def caveats(fleet: Fleet, times: StepTimes) -> Iterator[str]:
    """Reasons to doubt that these are the job's real steps."""
    if not times.has_markers:
        yield (
            f"{times.run} has no step markers: executions of its main module stand in for steps, "
            "which is right only if all hosts began to record at the same one."
        )
    elif (share := _share_of_ops_in_steps(fleet, times)) < 0.5:
        yield (
            f"The steps of {times.run} hold only {share:.0%} of its op time, so their times may "
            "mislead. If the host runs ahead, end each step with block_until_ready."
        )


def _share_of_ops_in_steps(fleet: Fleet, times: StepTimes) -> float:
    ops = "WHERE run = $run AND host = $host AND role IN ('compute', 'collective')"
    query = f"SELECT (SELECT sum(self_ps) FROM step_ops {ops}) AS inside, sum(self_ps) AS total"
    (row,) = fleet._rows(f"{query} FROM ops {ops}", run=times.run, host=times.hosts[0])
    return float((row["inside"] or 0) / row["total"]) if row["total"] else 1.0


def runs_of(fleet: Fleet) -> list[str]:
    """The runs that have profiles, oldest first."""
    rows = fleet._rows("""
        SELECT run FROM files WHERE kind = 'profile' AND status <> 'rejected'
        GROUP BY run ORDER BY min(wall_clock_ns), run
    """)
    return [row["run"] for row in rows]


def check_run(fleet: Fleet, run: str) -> None:
    if run not in (runs := runs_of(fleet)):
        close = difflib.get_close_matches(run, runs, 10, cutoff=0)
        raise XfleetError(f"there is no run {run}; there are: {', '.join(close) or 'none'}")


def load_step_times(fleet: Fleet, run: str) -> StepTimes:
    rows = fleet.sql(
        """
        SELECT host, step, max(duration_ps) AS duration, max(duration_ps + gap_ps) AS period,
               min(collective_ps) AS wait, max(duration_ps - collective_ps) AS work,
               max(idle_ps + gap_ps) AS idle, bool_or(source = $executions) AS is_execution
        FROM steps
        -- A host whose devices recorded nothing would seem never to wait.
        WHERE run = $run AND (device ^@ '/device:') = (
            SELECT bool_or(device ^@ '/device:') FROM steps WHERE run = $run
        )
        GROUP BY host, step
        """,
        {"run": run, "executions": EXECUTIONS},
    )
    hosts = rows["host"].unique().sort()
    host = pc.index_in(rows["host"], hosts).to_numpy()
    steps, column = np.unique(rows["step"].to_numpy(), return_inverse=True)
    # Hosts start and stop recording at different steps. Keep those that they can be compared on.
    seen = np.bincount(column)
    shared = seen >= min(max(len(hosts) // 4, 3), seen.max(initial=0))
    kept = shared[column]
    present, row = np.unique(host[kept], return_inverse=True)

    def matrix(name: str) -> Floats:
        values = np.full((len(present), shared.sum()), np.nan)
        values[row, (np.cumsum(shared) - 1)[column[kept]]] = rows[name].to_numpy()[kept] / PS_PER_MS
        return values

    return StepTimes(
        run,
        hosts.take(present).to_pylist(),
        steps[shared],
        matrix("duration"),
        matrix("period"),
        matrix("wait"),
        matrix("work"),
        has_markers=not rows["is_execution"].to_numpy().any(),
        idle=matrix("idle"),
    )


def lateness(times: StepTimes) -> list[Floats]:
    """How much later than a typical peer each host is in each step, by two measures.

    In a synchronous job all steps take equally long, and the host that is late waits least.
    """
    is_synchronous = np.nanmedian(np.nanmax(times.wait, axis=1)) > 0
    signals = [-times.wait if is_synchronous else times.period, times.work]
    return [signal - lower_median(signal) for signal in signals]
