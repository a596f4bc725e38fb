"""How long each step took, and how late each worker was in it."""

import numpy as np

from xfleet.fleet._holdups import Examination
from xfleet.fleet._overview._model import StepColumn, WorkerRow
from xfleet.lockstep import Floats, Indices, Kind, greatest_by, members_of

_MOST_COLUMNS = 32
_MOST_CELLS = 100_000
_MOST_DEVICES_APART = 64  # Past that, a host is shown by its latest device.

_PERIODS = """
    SELECT run, step_name, step, median(period_ps) / 1e9 AS ms FROM counted
    GROUP BY ALL ORDER BY step
"""


def periods_of(examination: Examination) -> dict[int, float]:
    rows = examination.run.rows(_PERIODS)
    return {row["step"]: row["ms"] for row in rows if row["step_name"] == examination.kind.name}


def step_columns(examination: Examination) -> list[StepColumn]:
    periods = periods_of(examination)
    most = min(_MOST_COLUMNS, max(_MOST_CELLS // len(examination.loaded.hosts), 1), len(periods))
    groups = (some.tolist() for some in np.array_split(np.array([*periods]), most))
    return [
        StepColumn(
            steps[0],
            steps[-1],
            longest=max(steps, key=periods.__getitem__),
            ms=round(sum(periods[step] for step in steps) / len(steps), 6),
        )
        for steps in groups
    ]


def lateness(examination: Examination) -> Floats:
    """By worker and step. Peers have one role, unless a whole role is late, or none has two."""
    own, role = examination.judgement.own, examination.judgement.role
    by_role = np.bincount(role).max() > 1 and all(
        v.kind != Kind.GROUP for v in examination.verdicts
    )
    late = own.copy()
    for peers in members_of(role * by_role):
        late[peers] -= (np.median if len(peers) > 2 else np.min)(own[peers], axis=0)
    return late


def is_shown_by_host(examination: Examination) -> bool:
    workers, hosts = len(examination.loaded.workers), len(examination.loaded.hosts)
    return workers > _MOST_DEVICES_APART and 1 < hosts < workers


def worker_rows(examination: Examination, columns: list[StepColumn]) -> list[WorkerRow]:
    """Those that a verdict names come first, and then the latest."""
    loaded, late = examination.loaded, lateness(examination)
    if len(loaded.workers) < 2:
        return []
    mean, host = late.mean(axis=1), loaded.recording.host
    if len(mean) > 2:  # Hiccups add to everyone's mean, and not all can be late.
        mean -= np.median(mean)
    shown: Indices = np.arange(len(mean))
    if is_shown_by_host(examination):
        latest = np.flatnonzero(mean == greatest_by(host, mean))
        shown = latest[np.unique(host[latest], return_index=True)[1]]

    column = np.searchsorted([each.last for each in columns], loaded.steps)
    cells = np.full((len(shown), len(columns)), None)
    for index in np.unique(column):
        cells[:, index] = late[np.ix_(shown, column == index)].mean(axis=1).round(6).tolist()
    has_several, waiting = np.bincount(host)[host] > 1, loaded.recording.blocked.mean(axis=1)
    rows = [
        WorkerRow(
            loaded.workers[index].host,
            loaded.workers[index].device if has_several[index] else None,
            late_ms=round(float(mean[index]), 6),
            waiting_ms=round(float(waiting[index]), 6),
            worst_step=int(loaded.steps[late[index].argmax()]),
            cells=its_cells,
        )
        for index, its_cells in zip(shown, cells.tolist(), strict=True)
    ]
    verdicts = [each for each in examination.verdicts if each.names_stragglers]
    cost = {host: each.cost_ms for each in reversed(verdicts) for host in each.hosts}
    return sorted(rows, key=lambda row: (-cost.get(row.host, 0), -row.late_ms))
