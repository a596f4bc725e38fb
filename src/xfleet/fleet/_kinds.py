"""A run's kinds of step, each with its two step times."""

from typing import NamedTuple

from xfleet.fleet._run_data import RunData
from xfleet.measures import WHOLE_CAPTURE

# Sums of floats depend on their order, and those of whole picoseconds do not.
_KINDS = f"""
    SELECT run, step_name AS name, min(source) AS source, count(DISTINCT step) AS steps,
           count(*) AS samples, count(DISTINCT host) AS hosts,
           count(DISTINCT (host, device)) AS workers,
           round(median(period_ps) / 1e9, 6) AS step_ms,
           round(sum(period_ps::HUGEINT) / count(*) / 1e9, 6) AS overall_ms,
           round((quantile_cont(period_ps, 0.75) - quantile_cont(period_ps, 0.25)) / 1.349e9, 6)
               AS spread_ms,
           bool_or(is_main_kind) AS is_main, bool_or(device ^@ '/device:') AS has_devices,
           bool_or(is_doubted) AS is_doubted, bool_or(is_old) AS is_old
    FROM counted GROUP BY run, step_name
    ORDER BY is_main DESC, name = '{WHOLE_CAPTURE}' DESC, steps * overall_ms DESC, name
"""


class StepKind(NamedTuple):
    """Of the steps that count: see `counted`."""

    name: str
    source: str
    steps: int
    samples: int
    """Its steps on all workers."""
    hosts: int
    workers: int
    step_ms: float
    """The typical step: the median period."""
    overall_ms: float
    """The mean period."""
    spread_ms: float
    """A standard deviation of the periods, from their quartiles."""
    is_main: bool
    has_devices: bool
    is_doubted: bool
    """No host that has it can be trusted."""
    is_old: bool
    """An earlier xfleet measured some of it."""


def kinds_of(run: RunData) -> list[StepKind]:
    """The main one first, then by their time in all."""
    return [StepKind(**row) for row in run.rows(_KINDS)]


def main_kind_of(run: RunData) -> StepKind | None:
    """Another stands in for it if only hosts that do not count have it."""
    return next((kind for kind in kinds_of(run) if kind.name != WHOLE_CAPTURE), None)
