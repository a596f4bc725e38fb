"""The runs of each job, in order."""

from collections import defaultdict
from typing import NamedTuple

from xfleet.fleet._jobs import in_order
from xfleet.measures import WHOLE_CAPTURE
from xfleet.store import Views

_RUNS = "SELECT run, job, step_ms, tags, wall_clock_ns FROM runs"
# The standard error of a median is a quarter more than that of a mean.
_KINDS = f"""
    SELECT run, step_name, step_ms, 1.25 * spread_ms / sqrt(steps) / step_ms AS error
    FROM step_kinds WHERE step_ms > 0 AND step_name <> '{WHOLE_CAPTURE}'
    ORDER BY is_main_kind DESC, step_name
"""


class TypicalStep(NamedTuple):
    ms: float
    error: float  # As a share of that.


class PastRun(NamedTuple):
    run: str
    job: str | None
    step_ms: float | None
    tags: dict[str, str]
    wall_clock_ns: int | None
    kinds: dict[str, TypicalStep]  # The main one first.


def history(views: Views) -> list[PastRun]:
    """Oldest first. Runs with no wall clock come before the rest, in the order of their names."""
    kinds: dict[str, dict[str, TypicalStep]] = defaultdict(dict)
    for row in views.rows(_KINDS):
        kinds[row["run"]][row["step_name"]] = TypicalStep(row["step_ms"], row["error"])
    runs = [
        PastRun(**row, kinds=kinds[row["run"]])._replace(tags=dict(row["tags"]))
        for row in views.rows(_RUNS)
    ]
    return sorted(runs, key=lambda each: in_order(each.wall_clock_ns, each.run))


def runs_by_job(runs: list[PastRun]) -> dict[str | None, list[PastRun]]:
    """Those that have a step time."""
    jobs = defaultdict(list)
    for each in runs:
        if each.kinds:
            jobs[each.job].append(each)
    return jobs
