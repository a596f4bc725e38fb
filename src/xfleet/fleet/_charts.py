"""The numbers behind the report's pictures, cut down to a size that stays readable."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from xfleet.fleet._step_times import StepTimes, lateness
from xfleet.fleet._views import Fleet

SHADES = 6
_NAMED_HOSTS = 16
_BANDS = 8
_COLUMNS = 80
_FULL_SCALE_AT_LEAST = 0.25  # Of a step, so that a healthy run looks calm.


class Band(NamedTuple):
    """One row of a picture: a host, or many that are alike."""

    label: str
    members: list[int]


class HeatMap(NamedTuple):
    columns: list[str]
    rows: list[list[tuple[float, int] | None]]  # Milliseconds late, and a shade.
    full_scale_ms: float


def bands(times: StepTimes, stragglers: list[str]) -> list[Band]:
    """The latest hosts by name, then the rest in groups."""
    usual = np.nanmean(lateness(times)[0], axis=1)
    rank = {host: index for index, host in enumerate(stragglers)}
    order = sorted(
        range(len(usual)), key=lambda i: (rank.get(times.hosts[i], len(rank)), -usual[i])
    )
    named = len(order) if len(order) <= _NAMED_HOSTS + 2 * _BANDS else _NAMED_HOSTS
    groups = filter(len, np.array_split(np.array(order[named:], int), _BANDS))
    return [
        *(Band(times.hosts[index], [index]) for index in order[:named]),
        *(Band(f"next {len(group):,} hosts", group.tolist()) for group in groups),
    ]


def heat_map(times: StepTimes, rows: list[Band]) -> HeatMap:
    lag = lateness(times)[0]
    columns = np.array_split(np.arange(len(times.steps)), min(_COLUMNS, len(times.steps)))
    with warnings.catch_warnings(action="ignore"):  # A mean of no steps is NaN, as it should be.
        by_band = np.array([np.nanmean(lag[band.members], axis=0) for band in rows])
        cells = np.array([np.nanmean(by_band[:, steps], axis=1) for steps in columns]).T
    full = max(np.nanmax(cells), _FULL_SCALE_AT_LEAST * np.nanmedian(times.period), 1e-9)
    return HeatMap(
        ["-".join(map(str, dict.fromkeys(times.steps[steps[[0, -1]]]))) for steps in columns],
        [
            [None if np.isnan(ms) else (ms, round(max(ms, 0) / full * SHADES)) for ms in row]
            for row in cells
        ],
        full,
    )


def time_split(fleet: Fleet, times: StepTimes, rows: list[Band]) -> list[list[float]]:
    """Mean milliseconds a step in compute, exposed collectives and idleness, for each band."""
    found = fleet._rows(
        """
        SELECT host, [avg(compute_ps) / 1e9, avg(collective_ps) / 1e9, avg(idle_ps) / 1e9] AS split
        FROM steps WHERE run = $run GROUP BY host
        """,
        run=times.run,
    )
    split = {row["host"]: row["split"] for row in found}
    return [np.mean([split[times.hosts[i]] for i in b.members], axis=0).tolist() for b in rows]


def top_ops(fleet: Fleet, run: str) -> list[dict[str, Any]]:
    return fleet._rows(
        """
        WITH per_host AS (
            SELECT module, name, min(category) AS category, host, sum(self_ps) / 1e9 AS ms
            FROM ops WHERE run = $run AND role <> 'wait' AND category <> 'python'
            GROUP BY module, name, host
        )
        SELECT module, name, min(category) AS category, count(*) AS hosts, min(ms) AS least,
               median(ms) AS median, max(ms) AS most, arg_max(host, (ms, host)) AS most_on
        FROM per_host GROUP BY module, name ORDER BY sum(ms) DESC, name LIMIT 12
        """,
        run=run,
    )
