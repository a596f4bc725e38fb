"""Who may hold the others up, and what fixing that would change. The replay then prices it."""

from collections import defaultdict
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.lockstep._arrays import lower_median, members_of, quantile_by, spread
from xfleet.lockstep._lateness import (
    ExtraWork,
    Lateness,
    lags,
    late_workers,
    slow_majorities,
    split_stages,
)
from xfleet.lockstep._matching import Meetings
from xfleet.lockstep._recording import Floats, Indices, Mask, Recording


class SlowLink(NamedTuple):
    spans: Indices
    loss: Floats  # In each of them.
    collective: int  # The one that loses most.
    slowdown: float  # How many times as long that takes.
    is_alike: bool  # The others are known to send as much.


class Kind(StrEnum):
    HOST = "slow_host"
    DEVICE = "slow_device"
    GROUP = "slow_group"
    STALLS = "outlier_step"
    LINK = "slow_link"
    IMBALANCE = "imbalance"


class Suspect(NamedTuple):
    kind: Kind
    workers: Indices
    steps: Mask  # In which it shows.
    excess: Floats  # Of work, and of idle time: each for its workers in each step.
    is_firm: bool
    link: SlowLink | None = None

    @property
    def most_ms(self) -> float:
        """The most that it can cost a step."""
        if self.link:
            return float(self.link.loss.sum()) / len(self.steps)
        return float(self.excess.sum(axis=0).mean(axis=1).max())


def find_suspects(
    recording: Recording, meetings: Meetings, role: Indices, times: Floats, extra_work_ms: ExtraWork
) -> tuple[list[Suspect], Indices, Mask]:
    """`times` has the work, and the idle time that is no wait, each by worker and step.

    Also returns the roles, with any that the suspects show to be new, and the calm cells: the
    workers and steps that show what is normal.
    """
    own = times.sum(axis=0)
    late = _late_in_any_way(recording, own, role)
    is_steady = np.isin(np.arange(len(role)), [w for w in late if late[w].is_steady])
    old_role, role = role, split_stages(recording, meetings, role, is_steady)
    if role.max() > old_role.max():
        late = _late_in_any_way(recording, own, role)
    late |= slow_majorities(own, role, extra_work_ms)
    is_calm = np.ones(own.shape, bool)
    for worker, lateness in late.items():
        is_calm[worker] = False if lateness.is_steady else ~lateness.steps
    excess = np.stack([_excess_over_peers(each, role, is_calm) for each in times])
    suspects = [
        *_slow_links(recording, meetings, role),
        *_heavy_roles(recording, times - excess * ~is_calm, role),
        *_by_machine([*_late_suspects(late, excess, recording.host)], recording.machine),
    ]
    return suspects, role, is_calm


def _late_in_any_way(recording: Recording, own: Floats, role: Indices) -> dict[int, Lateness]:
    """Noisy ops can drown a stall that is clear in the idle time."""
    host = recording.host if recording.machine is None else recording.machine
    in_idle = late_workers(recording.idle, role, host, recording.step_ms)
    lag = lags(own, role)
    return {
        worker: late
        for worker, late in in_idle.items()
        if not (late.is_steady or late.is_rare_and_long)
        and 2 * lag[worker, late.steps].mean() > late.lag_ms
    } | late_workers(own, role, host, recording.step_ms)


class _Group(NamedTuple):
    workers: tuple[int, ...]
    spans: Indices
    roles: tuple[int, ...]
    has_size: bool
    usual_ms: float
    quick_ms: float


def _slow_links(recording: Recording, meetings: Meetings, role: Indices) -> Iterator[Suspect]:
    """Groups whose transfers take longer than those of comparable groups: one per set of workers.

    If some workers are in all the slow groups, those are blamed.
    """
    found: dict[tuple[int, ...], list[SlowLink]] = defaultdict(list)
    for comparable in _peer_groups(recording, meetings, role):
        for group, slowdown, is_alike in _slow_among(comparable):
            loss = meetings.transfer[group.spans] * (1 - 1 / slowdown)
            op = recording.spans.collective[group.spans[0]]
            found[group.workers].append(SlowLink(group.spans, loss, op, slowdown, is_alike))
    losses = {workers: sum(link.loss.sum() for link in found[workers]) for workers in found}
    worst = max(losses.values(), default=0)
    found = {key: found[key] for key in found if losses[key] > thresholds.MINOR_LINK_LOSS * worst}
    if len(found) > 1 and (shared := set.intersection(*map(set, found))):
        found = {tuple(sorted(shared)): [link for links in found.values() for link in links]}
    steps = np.ones(recording.work.shape[1], bool)
    for workers, links in found.items():
        link = max(links, key=lambda link: link.loss.sum())._replace(
            spans=np.concatenate([link.spans for link in links]),
            loss=np.concatenate([link.loss for link in links]),
        )
        no_excess = np.zeros((2, len(workers), len(steps)))
        yield Suspect(Kind.LINK, np.array(workers), steps, no_excess, link.is_alike, link)


def _peer_groups(recording: Recording, meetings: Meetings, role: Indices) -> Iterator[list[_Group]]:
    spans, matched = recording.spans, np.flatnonzero(meetings.is_matched)
    if not len(matched):
        return
    group = np.unique(meetings.group[matched], return_inverse=True)[1]
    usual = quantile_by(group, meetings.transfer[matched])
    quick = quantile_by(group, meetings.transfer[matched], thresholds.SLOW_LINK_QUANTILE)
    comparable = defaultdict(list)
    for index, rows in enumerate(matched[each] for each in members_of(group)):
        one = rows[meetings.meeting[rows] == meetings.meeting[rows[0]]]
        if len(rows) == len(one) and recording.work.shape[1] > 1:
            continue  # They met once, which may be a wrong match.
        collectives = (recording.collectives[each] for each in set(spans.collective[one].tolist()))
        ops = {(each.module, each.name, each.group_size) for each in collectives}
        size, workers = np.nan_to_num(spans.bytes[rows].max()), np.sort(spans.worker[one])
        roles = tuple(sorted(set(role[workers].tolist())))
        found = _Group(tuple(workers.tolist()), rows, roles, size > 0, usual[index], quick[index])
        # With no sizes, groups that meet at other rates are likely to send other things.
        rate = 0 if size else round(len(rows) / len(one) / recording.work.shape[1])
        comparable[frozenset(ops), size, rate].append(found)
    yield from (groups for groups in comparable.values() if len(groups) > 1)


def _slow_among(comparable: list[_Group]) -> Iterator[tuple[_Group, float, bool]]:
    """Compared with those of the same roles if there are any, since another stage may send less."""
    by_roles = defaultdict(list)
    for group in comparable:
        by_roles[group.roles].append(group)
    for groups in by_roles.values():
        sizes = [len(group.workers) for group in comparable if group is not groups[0]]
        if len(groups) == 1 and len(groups[0].workers) < min(sizes):
            continue  # It may be waiting for a member that was not recorded.
        peers = groups if len(groups) > 1 else comparable
        norm = float(lower_median(np.array([group.usual_ms for group in peers])))
        for group in groups:
            if group.quick_ms > thresholds.SLOW_LINK_FACTOR * norm > 0:
                yield group, group.usual_ms / norm, group.has_size or len(groups) > 1


def _excess_over_peers(times: Floats, role: Indices, is_calm: Mask) -> Floats:
    """Over the calm workers of its role, in the same step."""
    excess = np.zeros_like(times)
    for peers in members_of(role):
        calm = is_calm[peers].sum(axis=0)
        mean = (times * is_calm)[peers].sum(axis=0) / np.maximum(calm, 1)
        excess[peers] = times[peers] - np.where(calm > 0, mean, lower_median(times[peers]))
    return excess


def _late_suspects(late: dict[int, Lateness], excess: Floats, host: Indices) -> Iterator[Suspect]:
    """A host if all its devices are late together, and else each device."""

    def suspect(kind: Kind, workers: Indices, lateness: Lateness, is_firm: bool) -> Suspect:
        own_excess = excess[:, workers] * (lateness.steps | lateness.is_steady)
        kind = Kind.STALLS if lateness.is_rare_and_long else kind
        return Suspect(kind, workers, lateness.steps, own_excess, lateness.is_firm and is_firm)

    lag, hosts = excess.sum(axis=0), len(set(host))
    for machine in sorted({host[worker] for worker in late}):
        devices = np.flatnonzero(host == machine)
        named = [worker for worker in devices.tolist() if worker in late]
        worst = late[max(named, key=lambda worker: lag[worker].sum())]
        lateness = lag[devices][:, worst.steps].mean(axis=1)
        if hosts > 1 and lateness.min() > lateness.max() / 2:
            yield suspect(Kind.HOST, devices, worst, hosts > 2)
        else:
            yield from (suspect(Kind.DEVICE, np.array([w]), late[w], True) for w in named)


def _by_machine(suspects: list[Suspect], machine: Indices | None) -> Iterator[Suspect]:
    """If most ranks of a machine are late in the same way, that is one fault, with one fix."""
    alike = defaultdict(list)
    for at, suspect in enumerate(suspects):
        alike[at if machine is None else machine[suspect.workers[0]], suspect.kind].append(suspect)
    for (number, kind), together in alike.items():
        workers = np.concatenate([suspect.workers for suspect in together])
        steps = np.mean([suspect.steps for suspect in together], axis=0) > 0.5
        is_most = machine is not None and 2 * len(workers) > np.sum(machine == number)
        if len(together) < 2 or kind == Kind.DEVICE or not (is_most and steps.any()):
            yield from together
            continue
        excess = np.concatenate([suspect.excess for suspect in together], axis=1)
        yield Suspect(kind, workers, steps, excess, any(suspect.is_firm for suspect in together))


def _heavy_roles(recording: Recording, times: Floats, role: Indices) -> Iterator[Suspect]:
    """Work can only move to the other roles, so fixing one brings that to the mean of all."""
    own, roles = times.sum(axis=0), members_of(role)
    if len(roles) < 2:
        return
    usual_work, usual_idle = np.median(times, axis=2)
    for workers in roles:
        lead = own[workers].mean(axis=0) - own.mean(axis=0)
        error = spread(lead - np.median(lead)) / np.sqrt(len(lead))
        least = thresholds.HEAVY_ROLE_EXCESS * np.median(own.mean(axis=0))
        if np.median(lead) < max(least, thresholds.HEAVY_ROLE_STANDARD_ERRORS * error):
            continue
        more_work = max(usual_work[workers].mean() - usual_work.mean(), 0)
        more_idle = max(usual_idle[workers].mean() - np.delete(usual_idle, workers).mean(), 0)
        work = times[0, workers] * more_work / max(usual_work[workers].mean(), 1e-12)
        idle = times[1, workers] * more_idle / max(usual_idle[workers].mean(), 1e-12)
        # On one host, it may as well be that host. Idle for no known reason, it may be waiting.
        is_explained = 2 * (more_work + np.median(recording.preparing[workers])) > more_idle
        is_firm = len(set(recording.host[workers])) > 1 and bool(is_explained)
        yield Suspect(Kind.GROUP, workers, lead > 0, np.stack([work, idle]), is_firm)
