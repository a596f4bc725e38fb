"""For a finding about some workers or some step: that step, beside a normal one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xfleet.fleet._explain import Finding
from xfleet.fleet._holdups import DEVICE, Examination, Worker
from xfleet.fleet._overview._model import Lane, Timeline
from xfleet.fleet._overview._workers import lateness, periods_of
from xfleet.lockstep import Kind
from xfleet.measures import BUSY_ROLES, IDLE, read_strip, step_view
from xfleet.xspace import PS_PER_MS

_MOST_TIMELINES = 8
_NEAR = """
    run = $run AND step_name = $kind AND list_contains($hosts, host) AND list_contains($steps, step)
"""
_STEPS = f"""
    SELECT host, {DEVICE} AS device, step, start_ps, duration_ps, gap_ps, period_ps, clock_ns, strip
    FROM ({step_view("steps")}) WHERE {_NEAR} AND strip IS NOT NULL
"""
_IDLE = f"""
    SELECT host, {DEVICE} AS device, step, cause, sum(time_ps) AS ps
    FROM step_parts WHERE {_NEAR} AND part = '{IDLE}' GROUP BY ALL ORDER BY ps, cause
"""


class _Place(NamedTuple):
    host: str
    device: str
    step: int


def timelines_of(examination: Examination, findings: Sequence[Finding]) -> dict[int, Timeline]:
    """By the rank of the finding."""
    ranked = [
        (rank, finding)
        for rank, finding in enumerate(findings, start=1)
        if finding.kind in set(Kind) and finding.step_name == examination.kind.name
    ]
    pairs = {
        rank: (finding, pair)
        for rank, finding in ranked[:_MOST_TIMELINES]
        if (pair := _what_to_compare(examination, finding))
    }
    if not pairs:
        return {}
    drawer = _Drawer(examination, [place for _, pair in pairs.values() for place in pair])
    # A verdict counts a step with the gap before it, and an outlier with the one after.
    verdicts = {verdict.text for verdict in examination.verdicts}
    drawn = {
        rank: drawer.timeline(*pair, with_gap_before=finding.text in verdicts)
        for rank, (finding, pair) in pairs.items()
    }
    return {rank: timeline for rank, timeline in drawn.items() if timeline}


def _what_to_compare(examination: Examination, finding: Finding) -> tuple[_Place, _Place] | None:
    if (step := finding.step) is None:
        return None
    workers, role = examination.loaded.workers, examination.judgement.role
    late, is_then = lateness(examination), examination.loaded.steps == step
    then = late[:, is_then if is_then.any() else slice(None)].mean(axis=1)
    by_lateness, hosts = np.argsort(-then, kind="stable").tolist(), set(finding.hosts)

    def is_meant(worker: Worker) -> bool:
        return worker.host in hosts and finding.device in (None, worker.device)

    def place(worker: int, step: int) -> _Place:
        return _Place(workers[worker].host, workers[worker].device, step)

    culprit = next((w for w in by_lateness if is_meant(workers[w]) or not hosts), None)
    if culprit is None:
        return None
    if peers := [w for w in by_lateness if w != culprit and not is_meant(workers[w])]:
        blamed = {host for verdict in examination.verdicts for host in verdict.hosts}
        peers = [w for w in peers if workers[w].host not in blamed] or peers
        peers = [w for w in peers if role[w] == role[culprit]] or peers
    if peers and (hosts or finding.kind == Kind.IMBALANCE):
        return place(culprit, step), place(peers[len(peers) // 2], step)
    periods = periods_of(examination)
    usual = sorted(periods, key=periods.__getitem__)[(len(periods) - 1) // 2]
    return place(culprit, step), place(culprit, usual)


class _Drawer:
    def __init__(self, examination: Examination, places: Sequence[_Place]) -> None:
        run, offsets = examination.run, examination.judgement.meetings.offsets
        near = {
            "run": run.name,
            "kind": examination.kind.name,
            "hosts": [place.host for place in places],
            "steps": [place.step + by for place in places for by in (-1, 0, 1)],
        }
        self._steps = {_place_of(row): row for row in run.views.rows(_STEPS, **near)}
        self._idle_in = {_place_of(row): row["cause"] for row in run.views.rows(_IDLE, **near)}
        self._offsets = dict(zip(examination.loaded.hosts, np.nan_to_num(offsets), strict=True))

    def timeline(self, *places: _Place, with_gap_before: bool) -> Timeline | None:
        if any(place not in self._steps for place in places):
            return None
        lanes = [self._lane(place, with_gap_before) for place in places]
        clocks = [self._steps[place]["clock_ns"] or 0 for place in places]
        zeros = [
            (clock - clocks[0]) / 1e6 - self._offsets[place.host]
            for place, clock in zip(places, clocks, strict=True)
        ]
        starts = np.array([lane.edges[0] for lane in lanes]) + zeros
        shortest = min(lane.edges[-1] - lane.edges[0] for lane in lanes)
        has_one_clock = places[0].step == places[1].step and bool(np.ptp(starts) < shortest)
        for lane, start in zip(lanes, (starts - starts.min()) * has_one_clock, strict=True):
            lane.edges = (np.array(lane.edges) - lane.edges[0] + start).round(6).tolist()
        return Timeline(lanes[0], lanes[1], has_one_clock)

    def _lane(self, place: _Place, with_gap_before: bool) -> Lane:
        row, after = self._steps[place], self._steps.get(place._replace(step=place.step + 1))
        gap, step = read_strip(row["strip"])
        start, slots = row["start_ps"], [(row["duration_ps"], step)]
        if with_gap_before:
            start, slots = start - row["gap_ps"], [(row["gap_ps"], gap), *slots]
        elif after:
            slots.append((row["period_ps"] - row["duration_ps"], read_strip(after["strip"])[0]))
        slots = [slot for slot in slots if slot[0] > 0] or slots
        widths = np.concatenate([[ps / PS_PER_MS / len(bins)] * len(bins) for ps, bins in slots])
        shares = np.vstack([bins for _, bins in slots]).T
        totals = dict(zip(map(str, BUSY_ROLES), (shares @ widths).round(6).tolist(), strict=True))
        totals[IDLE] = round(max(float(widths.sum()) - sum(totals.values()), 0), 6)
        # The table of parts counts a gap with the step before it.
        gap_ms = with_gap_before * row["gap_ps"] / PS_PER_MS * (1 - gap.sum(axis=1).mean())
        idle_step = place.step - bool(2 * gap_ms > totals[IDLE])
        return Lane(
            *place,
            edges=(start / PS_PER_MS + np.cumsum([0, *widths])).tolist(),
            shares=shares.round(2).tolist(),
            totals=totals,
            idle_in=self._idle_in.get(place._replace(step=idle_step)),
        )


def _place_of(row: dict[str, Any]) -> _Place:
    return _Place(row["host"], row["device"], row["step"])
