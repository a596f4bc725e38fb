"""Who may hold the others up, and what mending that would change. The replay then prices it."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from xfleet.lockstep._arrays import Floats, Indices, Mask, lower_median, members_of, spread
from xfleet.lockstep._lateness import Lateness
from xfleet.lockstep._links import SlowLink
from xfleet.lockstep._recording import Recording

_HEAVIER = 0.03
_ERRORS = 4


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


def calm_cells(late: Mapping[int, Lateness], shape: tuple[int, ...]) -> Mask:
    """By worker and step: those that show what is normal."""
    is_calm = np.ones(shape, bool)
    for worker, lateness in late.items():
        is_calm[worker] = False if lateness.is_steady else ~lateness.steps
    return is_calm


def excess_over_peers(times: Floats, role: Indices, is_calm: Mask) -> Floats:
    """Over the calm workers of its role, in the same step."""
    excess = np.zeros_like(times)
    for peers in members_of(role):
        calm = is_calm[peers].sum(axis=0)
        mean = (times * is_calm)[peers].sum(axis=0) / np.maximum(calm, 1)
        excess[peers] = times[peers] - np.where(calm > 0, mean, lower_median(times[peers]))
    return excess


def late_suspects(late: Mapping[int, Lateness], excess: Floats, host: Indices) -> Iterator[Suspect]:
    """A host if all its devices are late together, and else each device."""

    def suspect(kind: Kind, workers: Indices, lateness: Lateness, is_firm: bool) -> Suspect:
        its = excess[:, workers] * (lateness.steps | lateness.is_steady)
        kind = Kind.STALLS if lateness.is_rare_and_long else kind
        return Suspect(kind, workers, lateness.steps, its, lateness.is_firm and is_firm)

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


def heavy_roles(
    work: Floats, idle: Floats, role: Indices, recording: Recording
) -> Iterator[Suspect]:
    """Work can only move to the other roles, so mending one brings that to the mean of all."""
    own, roles = work + idle, members_of(role)
    usual_work, usual_idle = np.median(work, axis=1), np.median(idle, axis=1)
    for workers in roles if roles[1:] else ():
        lead = own[workers].mean(axis=0) - own.mean(axis=0)
        error = spread(lead - np.median(lead), 0.75) / np.sqrt(len(lead))
        if np.median(lead) < max(_HEAVIER * np.median(own.mean(axis=0)), _ERRORS * error):
            continue
        more_work = max(usual_work[workers].mean() - usual_work.mean(), 0)
        more_idle = max(usual_idle[workers].mean() - np.delete(usual_idle, workers).mean(), 0)
        excess = [
            times[workers] * more / max(usual[workers].mean(), 1e-12)
            for times, usual, more in [(work, usual_work, more_work), (idle, usual_idle, more_idle)]
        ]
        # On one host, it may as well be that host. Idle for no known reason, it may be waiting.
        is_explained = 2 * (more_work + np.median(recording.preparing[workers])) > more_idle
        is_firm = len(set(recording.host[workers])) > 1 and bool(is_explained)
        yield Suspect(Kind.GROUP, workers, lead > 0, np.stack(excess), is_firm)


def link_suspect(link: SlowLink, steps: int) -> Suspect:
    none = np.zeros((2, len(link.workers), steps))
    return Suspect(Kind.LINK, link.workers, np.ones(steps, bool), none, link.is_alike, link)
