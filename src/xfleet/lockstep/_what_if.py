"""A run as it was, and as it would be with some of its faults fixed."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from xfleet import thresholds
from xfleet.lockstep._arrays import (
    Floats,
    Indices,
    lower_median,
    mean_by,
    members_of,
    numbered,
    quantile_by,
)
from xfleet.lockstep._lateness import (
    ExtraWork,
    Lateness,
    lags,
    late_workers,
    slow_majorities,
    with_stage_apart,
)
from xfleet.lockstep._matching import Meetings
from xfleet.lockstep._replay import Replay, Scenario
from xfleet.lockstep._suspects import (
    Kind,
    Suspect,
    calm_cells,
    excess_over_peers,
    heavy_roles,
    late_suspects,
    link_suspect,
    slow_links,
)


class WhatIf:
    def __init__(
        self, replay: Replay, meetings: Meetings, role: Indices, extra_work_ms: ExtraWork
    ) -> None:
        self.replay, recording = replay, replay.recording
        self.recorded = replay.recorded._replace(idle=_own_idle(replay))
        self.late_start = np.maximum(lags(self.recorded.start[:, None], role)[:, 0], 0)
        times = np.stack([recording.work, self.recorded.idle])
        times[1, :, 0] += self.late_start  # To start late is to be late in the first step.

        late = self._late_workers(times.sum(axis=0), role)
        is_steady = np.isin(np.arange(len(role)), [w for w in late if late[w].is_steady])
        self.role = with_stage_apart(recording, meetings, role, is_steady)
        if self.role.max() > role.max():
            late = self._late_workers(times.sum(axis=0), self.role)
        late |= slow_majorities(times.sum(axis=0), self.role, extra_work_ms)
        self.is_calm = calm_cells(late, recording.work.shape)
        excess = np.stack([excess_over_peers(each, self.role, self.is_calm) for each in times])
        work, idle = times - excess * ~self.is_calm
        links = slow_links(recording, meetings, self.role)
        self.suspects = [
            *(link_suspect(link, work.shape[1]) for link in links),
            *heavy_roles(work, idle, self.role, recording),
            *late_suspects(late, excess, recording.host),
        ]
        self._done_if_fixed = self._best_order()
        self.healthy = self.fixed(self.suspects)

    def fixed(self, suspects: Sequence[Suspect], done: Floats | None = None) -> Scenario:
        times = np.stack([self.recorded.work, self.recorded.idle])
        transfer, is_like_peers = self.recorded.transfer.copy(), np.zeros(times.shape[1:], bool)
        for suspect in suspects:
            times[:, suspect.workers] -= suspect.excess
            if suspect.link:
                transfer[suspect.link.spans] -= suspect.link.loss
            elif suspect.kind != Kind.GROUP:
                is_like_peers[suspect.workers] |= suspect.excess.any(axis=0)
        earlier = self.late_start * is_like_peers[:, 0]
        times[1, :, 0] += earlier
        done = self._done_if_fixed if done is None else done
        done = np.where(is_like_peers.ravel()[self.replay.marks.cell], done, self.recorded.done)
        work, idle = np.maximum(times, 0)
        return Scenario(work, idle, done, self.recorded.start - earlier, transfer)

    def steadied(self) -> Scenario:
        """Healthy, and with each worker doing its usual share of every step."""
        work, idle = map(self._usual_shares, self.healthy[:2])
        jitter = thresholds.UNAVOIDABLE_WORK_JITTER * work
        work += (self.healthy.work - work).clip(-jitter, jitter)
        return self.healthy._replace(work=work, idle=idle, done=self._steady_order)

    def with_equal_peers(self) -> Scenario:
        """Healthy, with everyone as quick as the quick ones of its role, and no long transfer."""
        times, transfer = np.stack(self.healthy[:2]), self.healthy.transfer
        for peers in members_of(self.role):
            by_speed = peers[np.argsort(self.healthy.own[peers].mean(axis=1), kind="stable")]
            times[:, peers] = times[:, by_speed[: (len(peers) + 3) // 4]].mean(
                axis=1, keepdims=True
            )
        op = numbered(self.replay.recording.spans.collective)
        usual = quantile_by(op, transfer)[op]
        margin = thresholds.UNRECORDED_WAIT_SHARE * self.replay.recording.step_ms
        is_long = transfer > usual + margin
        return self._evened(*times)._replace(transfer=np.where(is_long, usual, transfer))

    def balanced(self) -> Scenario:
        """With everyone's work at the mean of all, and with no stall or slow link."""
        work, idle = self.recorded.work, self.healthy.idle.copy()
        for peers in members_of(self.role):
            idle[peers] = lower_median(idle[peers].ravel())
        return self._evened(np.full(work.shape, work.mean()), idle)

    def _evened(self, work: Floats, idle: Floats) -> Scenario:
        start = self.recorded.start - lags(self.recorded.start[:, None], self.role)[:, 0]
        return Scenario(work, idle, self._steady_order, start, self.healthy.transfer)

    def _best_order(self) -> Floats:
        """One slow op shifts a worker's marks, so a fixed one gets those of its peers.

        But peers may run the same ops in another order, and then it is better off with its own.
        """
        marks, own = self.replay.marks, self.recorded.done
        if self.is_calm.all():
            return own
        usual = mean_by(marks.key, own, (self.recorded.work * self.is_calm).ravel()[marks.cell])
        orders = [own, np.where(np.isnan(usual), own, usual)]
        return min(orders, key=lambda done: self.replay.step_ms(self.fixed(self.suspects, done)))

    @cached_property
    def _steady_order(self) -> Floats:
        """Each worker's marks, where they lie in its average step."""
        marks, (workers, steps) = self.replay.marks, self.healthy.work.shape
        same = numbered(marks.key * workers + marks.cell // steps)
        return np.nan_to_num(
            mean_by(same, self.healthy.done, self.healthy.work.ravel()[marks.cell])
        )

    def _usual_shares(self, times: Floats) -> Floats:
        means = self._means_of_roles(times)
        usual, lead, steps = means.mean(axis=1), times - means, times.shape[1]
        if steps > 1:  # Of a worker's mean lead, keep what chance does not explain.
            chance, seen = lead.var(axis=1, ddof=1).mean() / steps, lead.mean(axis=1).var()
            usual += lead.mean(axis=1) * (1 - chance / seen if seen > chance else 0)
        shares: Floats = usual[:, None] * times.sum(axis=0) / max(usual.sum(), 1e-12)
        return shares

    def _means_of_roles(self, times: Floats) -> Floats:
        means = np.empty_like(times)
        for peers in members_of(self.role):
            means[peers] = times[peers].mean(axis=0)
        return means

    def _late_workers(self, own: Floats, role: Indices) -> dict[int, Lateness]:
        """Noisy ops can drown a stall that is clear in the idle time."""
        recording = self.replay.recording
        in_idle, in_all = (
            late_workers(times, role, recording.host, recording.step_ms)
            for times in (recording.idle, own)
        )
        lag = lags(own, role)
        return {
            worker: late
            for worker, late in in_idle.items()
            if not (late.is_steady or late.is_rare_and_long)
            and 2 * lag[worker, late.steps].mean() > late.lag_ms
        } | in_all


def _own_idle(replay: Replay) -> Floats:
    """Idle time may be a wait that was not traced. It is not, if the step is shorter without it."""
    idle = replay.recording.idle
    unexplained = idle - replay.recording.preparing
    # What even the least idle has is no wait: neither in a usual step, nor in this one.
    excess = unexplained - np.minimum(np.median(unexplained, axis=1).min(), unexplained.min(axis=0))
    # One worker's gap may only reflect another's, so restore the clearest first.
    for hidden in (0.25, 0.9):
        slack = replay.slack_after_longest_gap(replay.recorded._replace(idle=idle - excess))
        excess[slack < hidden * excess] = 0
    own: Floats = idle - excess
    return own
