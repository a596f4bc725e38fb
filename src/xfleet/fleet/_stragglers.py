"""The question `stragglers`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from xfleet.fleet._fleet import Fleet, views_of
from xfleet.fleet._names import resolve_run, runs_of
from xfleet.fleet._summarized import SummarizedViews
from xfleet.inputs import PROFILE
from xfleet.store import InputEntry, Views

_OF_THE_RUNS = "WHERE list_contains($runs::TEXT[], run) ORDER BY list_position($runs::TEXT[], run)"
_ROWS = f"""
    SELECT * EXCLUDE (path, commit_id, rank, culprit) REPLACE (culprit AS host)
    FROM stored.stragglers {_OF_THE_RUNS}, rank, culprit
"""
_SENTENCES = f"FROM stored.straggler_verdicts {_OF_THE_RUNS}, rank"
_NO_PROFILES = (math.inf, "There are no profiles. Run the job on some.")


@dataclass(frozen=True)
class Straggler:
    """A host that holds the others up."""

    run: str
    host: str
    share_of_steps: float
    """In which it is late, from 0 to 1."""
    cost_ms: float
    """The time that it costs a step, on average. The members of a group all have the group's."""
    step_ms: float
    cause: str
    device: str | None = None
    """If only one of its devices is meant."""
    kind: str = "slow_host"
    """Or `slow_device`, `slow_group`, `slow_link`, or `outlier_step` for rare long stalls."""
    confidence: str = "firm"
    """Or `tentative`."""


@dataclass(frozen=True)
class Stragglers:
    """The stragglers of some runs."""

    rows: list[Straggler]
    """Within each run, the costliest first."""
    findings: list[str]
    """In sentences: the same, any imbalance, and the runs that are healthy or cannot be judged."""
    worst_percent: float = 0.0
    """What the costliest firm straggler costs, of its run's overall step."""
    blind_spots: list[tuple[float, str]] = field(default_factory=list)
    """The percent of a step that an unproven straggler could cost, and what would settle it."""

    def obstacles_at(self, percent: float) -> list[str]:
        """Why a straggler that costs `percent` of a step cannot be ruled out, in sentences."""
        return list(dict.fromkeys(text for most, text in self.blind_spots if most >= percent))


def find_stragglers(fleet: Fleet, run: str | None = None) -> Stragglers:
    """In the run that `run` names, or in all. Raises XfleetError if there is no such run."""
    views = views_of(fleet)
    if run is None:
        return _with_unread_runs(stragglers_of(views, runs := runs_of(views)), views, runs)
    runs = [resolve_run(views, run)]
    return stragglers_of(SummarizedViews(views.catalog, runs), runs)


def _with_unread_runs(found: Stragglers, views: Views, read: Sequence[str]) -> Stragglers:
    entries = views.catalog.current(InputEntry).values()
    unread = sorted({entry.run for entry in entries if entry.kind == PROFILE}.difference(read))
    said = [f"No profile of {run} could be read." for run in unread]
    spots = [(math.inf, f"{run}: Record again, or drop it with `xfleet forget`.") for run in unread]
    return replace(found, findings=found.findings + said, blind_spots=found.blind_spots + spots)


def stragglers_of(views: Views, runs: Sequence[str]) -> Stragglers:
    rows = views.rows(_ROWS, runs=runs)
    shares = [row.pop("share") * (row["confidence"] == "firm") for row in rows]
    sentences = views.rows(_SENTENCES, runs=runs)
    blind_spots = [
        (100 * row["unproven_share"], f"{row['run']}: {row['remedy']}")
        for row in sentences
        if row["unproven_share"]
    ]
    return Stragglers(
        rows=[Straggler(**row) for row in rows],
        findings=[row["text"] for row in sentences],
        worst_percent=100 * max(shares, default=0),
        blind_spots=blind_spots if runs else [_NO_PROFILES],
    )
