"""A seeded simulator of data-, FSDP- and pipeline-parallel jobs, with planted causes.

It shares no code with the replay. Each worker has a stream for compute and one for collectives.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.optimize import brentq

from tests.support.commands import put
from tests.support.spaces import MS, event, line, plane, space
from xfleet.lockstep import Collective, Recording, Spans

LAYOUTS = ("data", "fsdp", "pipeline")
KINDS = ("slow_host", "slow_device", "slow_group", "imbalance", "slow_link", "outlier_step")
_LAYERS = 4
_MICROBATCHES = 6


@dataclass(frozen=True)
class Design:
    seed: int
    layout: str
    workers: int
    devices: int = 1  # On each host.
    steps: int = 20
    spread: float = 0.01  # Between workers.
    noise: float = 0.02  # Between executions of an op.
    states_groups: bool = False
    has_one_kernel: bool = False  # For sends and receives, as PyTorch has.

    @classmethod
    def drawn(cls, seed, kind=None, **fixed):
        """A job of 4 to 256 workers, in which that kind of cause can occur."""
        random = np.random.default_rng([seed, 1])
        workers = fixed.get("workers", 2 ** int(random.integers(2, 9)))
        layout = "pipeline" if kind == "slow_group" else LAYOUTS[random.integers(3)]
        devices = 4 if workers >= 32 and random.random() < 0.5 else 1
        if kind == "slow_device":
            devices = 4
        drawn = cls(seed, layout, workers, devices, states_groups=random.random() < 0.5)
        return replace(drawn, **fixed)

    @property
    def stages(self):
        return 1 if self.layout != "pipeline" else 2 if self.workers < 16 else 4

    @property
    def shards(self):
        """Groups of neighbours, as rows."""
        return np.arange(self.workers).reshape(-1, min(max(self.workers // 2, 1), 8))


@dataclass(frozen=True)
class Cause:
    kind: str
    workers: tuple
    size: float = 0
    variant: int = 0
    is_evened: bool = False  # Its work is there, but spread over all.

    @classmethod
    def planted(cls, design, kind, share=0.1, salt=0):
        """One that costs that share of the step, and what fixing it gains."""
        random = np.random.default_rng([design.seed, 2, salt])
        one, everyone = int(random.integers(design.workers)), np.arange(design.workers)
        workers = everyone[everyone // design.devices == one // design.devices]
        if kind == "slow_device":
            workers = [one]
        elif kind == "slow_group":
            workers = everyone.reshape(design.stages, -1)[one % design.stages]
        elif kind == "slow_link" and design.stages > 1:
            replicas = design.workers // design.stages
            workers = one % (design.workers - replicas) + np.array([0, replicas])
        elif kind == "slow_link":
            workers = design.shards[one % len(design.shards)]
        elif kind == "imbalance":
            workers = []
        variant = int(random.integers(3))

        def cost(size):
            cause = cls(kind, tuple(map(int, workers)), size, variant)
            return 1 - _step_ms(design, cause.repaired()) / _step_ms(design, cause) if size else 0

        size = brentq(lambda size: cost(size) - share, 0, 3, rtol=0.05)
        cause = cls(kind, tuple(map(int, workers)), size, variant)
        return cause, cost(size) * _step_ms(design, cause)

    def repaired(self):
        moves = self.kind in ("slow_group", "imbalance")
        return replace(self, is_evened=True) if moves else replace(self, size=0)


class Job:
    def __init__(self, design, causes=()):
        self.design, self._causes = design, causes
        self._random = np.random.default_rng([design.seed, 3])
        self._speed = self._random.normal(1, design.spread, design.workers)
        self._now, self._comm_free = np.zeros((2, design.workers))
        self.everyone = np.arange(design.workers)
        self._is_in = {cause: np.isin(self.everyone, cause.workers) for cause in causes}
        self.ops, self.collectives, self.inputs = [], [], []
        self.edges = np.zeros((design.workers, design.steps + 1))
        for self._step in range(design.steps):
            self._begin_step()
            getattr(self, f"_{design.layout}_step")()
            self._now = np.maximum(self._now, self._comm_free)
            self._compute("optimizer", 4)
            self.edges[:, self._step + 1] = self._now
        self.step_ms = self._now.mean() / design.steps
        self.host = self.everyone // design.devices
        self.clock_ahead = self._random.uniform(0, 200, design.workers)[self.host]

    def _begin_step(self):
        count = self.design.workers
        self._factor, self._dot_factor = self._speed.copy(), np.ones(count)
        idle = np.full(count, 2.0)
        draw = np.random.default_rng([self.design.seed, 4, self._step]).random(count)
        for cause in self._causes:
            extra = cause.size * self._is_in[cause]
            if cause.kind == "imbalance":  # Uneven data everywhere, or one long sequence.
                extra = cause.size * (draw if cause.variant else draw == draw.max())
                self._factor *= 1 + (extra.mean() if cause.is_evened else extra)
            elif cause.kind == "slow_group":
                self._factor *= 1 + (extra / self.design.stages if cause.is_evened else extra)
            elif cause.kind == "outlier_step":
                idle += 500 * extra * (self._step % 10 == 3)
            elif cause.kind == "slow_host" and cause.variant == 2:
                idle += 50 * extra
            elif cause.kind != "slow_link":
                (self._dot_factor if cause.variant == 1 else self._factor)[:] *= 1 + extra
        self.inputs.append((self._now.copy(), self._now + idle))
        self._now = self._now + idle

    def _compute(self, name, ms, workers=slice(None)):
        factor = self._factor * (self._dot_factor if name.startswith("dot") else 1)
        start = self._now[workers].copy()
        noise = self._random.normal(1, self.design.noise, len(start))
        self._now[workers] += ms * factor[workers] * noise
        self.ops.append((name, self.everyone[workers], start, self._now[workers].copy()))

    def _meet(self, names, groups, ms, wait=True):
        """`groups` has a row for each. With two names, the first column sends."""
        start = np.maximum(self._now, self._comm_free)[groups]
        transfer = ms * self._random.normal(1, 0.03, len(groups))
        for cause in (cause for cause in self._causes if cause.kind == "slow_link"):
            transfer *= 1 + 20 * cause.size * self._is_in[cause][groups].all(axis=1)
        end = (start.max(axis=1) + transfer)[:, None] + self._random.uniform(0, 0.004, groups.shape)
        self._comm_free[groups] = end
        if wait:
            self._now[groups] = end
        for name, side in zip(names, [0, 1] if names[1:] else [slice(None)], strict=True):
            group = groups[:, :1].repeat(groups.shape[1], axis=1)
            columns = (each[:, side].ravel() for each in (groups, group, start, end))
            self.collectives.append((name, self._step, groups.shape[1], *columns))

    def _data_step(self):
        self._compute("fusion.1", 25)
        self._meet(["all-to-all.1"], self.design.shards, 3)
        for bucket in range(3):
            self._compute(f"dot.{bucket}", 20)
            self._meet([f"all-reduce.{bucket}"], self.everyone[None], 5, wait=False)

    def _fsdp_step(self):
        shards = self.design.shards
        self._meet(["all-gather.0"], shards, 3)
        for layer in range(1, 2 * _LAYERS):
            self._meet([f"all-gather.{layer}"], shards, 3, wait=False)
            fetched = self._comm_free.copy()
            self._compute(f"dot.{layer}" if layer == 2 else f"fusion.{layer}", 11)
            self._now = np.maximum(self._now, fetched)
            if layer >= _LAYERS:
                self._meet([f"reduce-scatter.{layer}"], shards, 3, wait=False)
        self._meet(["all-reduce.1"], shards.T, 4)

    def _pipeline_step(self):
        stages = self.everyone.reshape(self.design.stages, -1)
        for number, (name, ms, order) in enumerate([("fusion.1", 4, 1), ("dot.1", 8, -1)], 1):
            for _ in range(_MICROBATCHES):
                for stage, after in zip(stages[::order], [*stages[::order][1:], None], strict=True):
                    self._compute(name, ms, stage)
                    if after is not None:
                        names = [f"send.{number}", f"recv.{number}"]
                        self._meet(names, np.column_stack([stage, after]), 0.3)
        self._meet(["reduce-scatter.1"], stages, 4)
        if self.design.seed % 2:
            self._meet(["all-reduce.1"], self.everyone[None], 0.2)

    def recording(self):
        """As if it had been written, read and measured."""
        shape = self.design.workers, self.design.steps
        found, rows = {}, []
        for name, step, size, worker, group, start, end in self.collectives:
            kind = name.partition(".")[0]
            if self.design.has_one_kernel and kind in ("send", "recv"):
                name = kind = "send-recv"
            index = np.zeros(len(worker))
            is_stated = self.design.states_groups and not kind.startswith(("send", "recv"))
            for first in np.unique(group) if is_stated else [None]:
                facts = (str(first), size) if is_stated else ()
                key = Collective(None, name, kind, *facts)
                index[group == first if is_stated else slice(None)] = found.setdefault(
                    key, len(found)
                )
            rows.append([index, worker, np.full(len(worker), step), start, end])
        rows = np.hstack(rows)
        rows = rows[:, np.lexsort(rows[[3, 1, 0]])]
        (collective, worker, step), times = rows[:3].astype(np.intp), rows[3:]
        ops = np.hstack([op[1:] for op in self.ops])
        work, busy = np.zeros((2, 2, len(worker)))
        work_by_step, busy_by_step = np.zeros((2, *shape))
        for one, edges in enumerate(self.edges):
            its, computing = np.flatnonzero(worker == one), ops[1:, ops[0] == one]
            for spans, by_span, by_step in [
                (computing, work, work_by_step),
                (np.hstack([computing, times[:, its]]), busy, busy_by_step),
            ]:
                covered = _covered(*spans)
                by_span[:, its] = covered(times[:, its]) - covered(edges)[step[its]]
                by_step[one] = np.diff(covered(edges))
        start, end = times + self.clock_ahead[worker]
        exposed = end - start - (work[1] - work[0])
        idle = times - self.edges[worker, step] - busy
        unknown = np.full(len(start), np.nan)
        return Recording(
            self.host,
            self.clock_ahead,
            work_by_step,
            busy_by_step - work_by_step,
            np.diff(self.edges) - busy_by_step,
            np.zeros(shape),
            list(found),
            Spans(collective, worker, step, start, end, exposed, unknown, work, idle),
        )

    def write(self, folder):
        """A profile for each host, `host-000` and so on."""
        streams = defaultdict(list)

        def add(stream, name, workers, starts, ends, **stats):
            for worker, start, end in zip(workers, starts, ends, strict=True):
                start, end = (int((ms + self.clock_ahead[worker]) * MS) for ms in (start, end))
                streams[worker, stream].append(event(name, start, end - start, **stats))

        for name, *columns in self.ops:
            add("Stream #1", name, *columns, hlo_op=name, hlo_module="jit_train")
        for name, _, _, workers, _, *columns in self.collectives:
            add("Stream #2", "ncclKernel", workers, *columns, hlo_op=name, hlo_module="jit_train")
        for step, times in enumerate(self.inputs):
            add("Steps", "train", self.everyone, *self.edges.T[step : step + 2], step_num=step)
            add("main", "refill", self.everyone, *times)
        for host, workers in enumerate(self.everyone.reshape(-1, self.design.devices)):
            planes = [
                plane(
                    f"/device:GPU:{number}",
                    *(
                        line(*streams[worker, name], id=index, name=name)
                        for index, name in enumerate(["Steps", "Stream #1", "Stream #2"])
                    ),
                    id=number + 1,
                )
                for number, worker in enumerate(workers)
            ]
            planes.append(plane("/host:CPU", line(*streams[workers[0], "main"])))
            planes.append(plane("Task Environment", stats={"profile_start_time": 17 * 10**17}))
            put(folder / f"host-{host:03}.xplane.pb", space(*planes))


@lru_cache
def _step_ms(design, cause):
    return Job(design, [cause]).step_ms


def _covered(start, end):
    """How much of the time up to an instant lies in some spans."""
    order = np.argsort(start)
    end = np.maximum.accumulate(end[order])
    start = np.maximum(start[order], np.append(0, end[:-1]))
    through = np.cumsum(end - start)
    corners = np.column_stack([start, end]).ravel()
    amounts = np.column_stack([through - (end - start), through]).ravel()
    return lambda times: np.interp(times, corners, amounts)
