"""What each op costs each step of one kind, as a mean over some hosts."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from xfleet.fleet._op_sums._grids import CountedSteps, Grouping, HostGrids, grown
from xfleet.lockstep import Floats
from xfleet.measures import Op, Role, without_program_id
from xfleet.xspace import PS_PER_MS, Mask


class Series(NamedTuple):
    """In milliseconds, with a row for each op."""

    ops: list[Op]  # Their modules have no program ids.
    by_step: Floats
    host_error: Floats  # The standard error from how the hosts differ.
    hidden: Floats  # Its time a step besides, while other ops were running.


class ByStep:
    """A host is as slow as its slowest device.

    A collective takes as long as it does on the device that waits least, on any host. The rest
    is waiting.
    """

    def __init__(
        self,
        ops: list[Op],
        counted: Mapping[str, Mapping[str, CountedSteps]],
        hosts: Collection[str],
    ) -> None:
        self._hosts = set(hosts)
        its_steps = [np.unique(np.hstack([c.step for c in counted[h].values()])) for h in hosts]
        self._steps, self._hosts_in_step = np.unique(np.hstack(its_steps), return_counts=True)
        self._work = Grouping(ops, lambda op: _key(op) if op.role != Role.COLLECTIVE else None)
        self._waits = Grouping(ops, lambda op: _key(op) if op.role == Role.COLLECTIVE else None)
        self._total = np.zeros((0, len(self._steps)))
        self._least = np.zeros((0, len(self._steps)))
        self._hidden = {self._work: np.zeros(0), self._waits: np.zeros(0)}
        self._moments = np.zeros((0, 3))  # Of the hosts' typical times: their powers 0, 1 and 2.

    def add(self, host: HostGrids) -> None:
        kept = np.isin(host.steps, self._steps)
        columns = np.searchsorted(self._steps, host.steps[kept])
        least = self._over_devices(host, self._waits, np.fmin)
        self._least = grown(self._least, len(least), np.nan)
        self._least[:, columns] = np.fmin(self._least[:, columns], least[:, kept])
        if host.host not in self._hosts:
            return
        most = self._over_devices(host, self._work, np.fmax)
        has_time = ~np.isnan(most)
        self._total, self._moments = grown(self._total, len(most)), grown(self._moments, len(most))
        self._total[:, columns] += np.where(has_time, most, 0)
        ran = np.flatnonzero(steps := has_time.sum(axis=1))
        ordered, steps = np.sort(most, axis=1), steps[ran]
        median = (ordered[ran, steps // 2] + ordered[ran, (steps - 1) // 2]) / 2
        self._moments[ran] += np.vander(median * steps / len(self._steps), 3, increasing=True)

    def _over_devices(
        self, host: HostGrids, groups: Grouping[tuple[str, str]], combine: np.ufunc
    ) -> Floats:
        """NaN where an op did not run."""
        grids = [*map(groups.regrouped, host.grids)]
        times = np.full((len(groups), len(host.steps)), np.nan)
        self._hidden[groups] = grown(self._hidden[groups], len(groups))
        for _, ops, self_ps, exposed in grids:
            self._hidden[groups][ops] += (self_ps - exposed).sum(axis=1)
            times[ops] = combine(times[ops], np.where(self_ps > 0, exposed, np.nan))
        return times

    def series(self) -> Series:
        hosts, total, squares = self._moments.T
        variance = (squares - total**2 / hosts.clip(1)).clip(0) / (hosts - 1).clip(1)
        error = np.append(np.sqrt(variance / hosts.clip(1)), np.zeros(len(self._least)))
        by_step = np.vstack([self._total / self._hosts_in_step, np.nan_to_num(self._least)])
        hidden = np.hstack([*self._hidden.values()]) / len(self._steps) / len(self._hosts)
        ran: Mask = np.append(hosts > 0, ~np.isnan(self._least).all(axis=1))
        ops = [
            Op(*key, min(op.category for op in its), min(op.role for op in its))
            for groups in self._hidden
            for key, its in groups.members.items()
        ]
        ops = [op for op, has_run in zip(ops, ran, strict=True) if has_run]
        return Series(ops, *(each[ran] / PS_PER_MS for each in (by_step, error, hidden)))


def _key(op: Op) -> tuple[str, str] | None:
    is_mere_waiting = op.role == Role.WAIT and op.category != "annotation"
    return None if is_mere_waiting else (without_program_id(op.module), op.name)
