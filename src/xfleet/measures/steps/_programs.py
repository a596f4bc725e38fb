"""Regroups steps by what ran in them: micro-batches into updates, and programs into kinds."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet import thresholds
from xfleet.measures._intervals import Rows
from xfleet.measures.ops._classify import Op, Role
from xfleet.measures.ops._plane_ops import PlaneOps
from xfleet.measures.runtimes import _names as names
from xfleet.measures.steps._steps import FORWARD_ONLY, FUNCTION_CALLS, Steps
from xfleet.words import kernel_name
from xfleet.xspace import Mask, Times

_MOST_FEATURES = 32
_MOST_PATTERNS = 256
_MOST_PROGRAMS = 4
_COLLECTIVES = "(collectives)"

_Step = tuple[str, int]  # A kind and a number, which are the same on each plane.


def by_program(planes: Sequence[PlaneOps], steps: list[Steps]) -> list[Steps]:
    """`steps` has those of each plane, and so has the result."""
    chips = [at for at, each in enumerate(planes) if each.is_chip and _computes(each)]
    hosts = [at for at, each in enumerate(planes) if not each.is_device]
    host = max(hosts, key=lambda at: len(planes[at].plane), default=None)
    worker = max(chips, key=lambda at: len(planes[at].plane), default=host)
    if worker is None or steps[worker].size < 2 or steps[worker].source == FUNCTION_CALLS:
        return steps
    if steps[worker].is_serving:  # A serving engine says what each step is.
        return steps

    optimizer = _optimizer_rows(planes[worker])

    def shown_by_host(name: re.Pattern[str]) -> Mask:
        """For each of the worker's steps: whether such a span begins in it."""
        if host is None or steps[host].size != steps[worker].size:
            return np.zeros(steps[worker].size, bool)
        return _have(steps[host], planes[host], planes[host].rows_named(name.match))

    def training() -> tuple[Mask, Mask]:
        """Which steps update the weights, and which have a backward pass."""
        updates, has_backward = map(shown_by_host, (names.OPTIMIZER_STEP, names.BACKWARD_SPAN))
        if not updates.any():
            updates = _have(steps[worker], planes[worker], optimizer)
        if updates.any() and not (has_backward.any() or planes[worker].runs_xla):
            has_backward = _work_like(updates, steps[worker], planes[worker], optimizer)
        return updates, has_backward

    updates, has_backward = training()
    if update_of := _updates(steps[worker], updates, has_backward):
        steps = [_merged(each, update_of) for each in steps]
        has_backward = training()[1]
    recompiles = shown_by_host(names.DYNAMO_SPAN)
    if kind_of := _kinds(planes[worker], steps[worker], has_backward, recompiles):
        steps = [_renamed(each, kind_of) for each in steps]
    return steps


def _computes(chip: PlaneOps) -> bool:
    return bool(chip.with_role(Role.COMPUTE).any())


def _keys(steps: Steps) -> list[_Step]:
    return list(zip(steps.name.tolist(), steps.numbers().tolist(), strict=True))


def _have(steps: Steps, plane_ops: PlaneOps, rows: Rows) -> Mask:
    return steps.count_in_periods(plane_ops.plane.start_ps[rows]) > 0


def _optimizer_rows(worker: PlaneOps) -> Rows:
    search = names.OPTIMIZER_OP.search
    rows = worker.op_rows(np.array([bool(search(op.module or op.name)) for op in worker.ops], bool))
    if len(rows) or not worker.has_kernels or worker.runs_xla:
        return rows
    return worker.rows_named(names.OPTIMIZER_KERNEL.search)


def _work_like(updates: Mask, steps: Steps, worker: PlaneOps, optimizer: Rows) -> Mask:
    """A graph hides its backward pass. But with one, a step computes as much as the updates do."""
    start, end = worker.spans(
        np.setdiff1d(worker.op_rows(worker.with_role(Role.COMPUTE)), optimizer)
    )
    work = np.bincount(steps.at(start), end - start, steps.size + 1)[:-1]
    alike: Mask = work > (1 - thresholds.PART_OF_PROGRAM) * np.median(work[updates])
    return alike | updates


def _updates(steps: Steps, updates: Mask, has_backward: Mask) -> dict[_Step, _Step | None]:
    """With gradient accumulation: the step that ends each one's update, or None if it is cut."""
    if not updates.any():
        return {}
    is_training = (
        has_backward | updates if has_backward.any() else steps.name == steps.name[updates][0]
    )
    is_training &= np.isin(steps.name, list(set(steps.name[updates])))
    if 2 * updates.sum() > is_training.sum():
        return {}
    ends_a_group = updates | ~is_training | ~np.append(is_training[1:], False)
    groups = np.split(np.arange(steps.size), np.flatnonzero(ends_a_group)[:-1] + 1)
    lengths = [len(group) for group in groups if updates[group[-1]]]
    usual, keys = int(np.median(lengths[1:] or lengths)), _keys(steps)
    if usual < 2 or lengths[0] > 2 * usual:  # Then a loss scaler skipped the others.
        return {}
    update_of: dict[_Step, _Step | None] = {}
    for group in (group for group in groups if is_training[group[0]]):
        is_cut = len(group) < usual if group[0] == 0 else not updates[group[-1]]
        is_cut &= group[0] == 0 or group[-1] == steps.size - 1
        update_of |= {keys[row]: None if is_cut else keys[group[-1]] for row in group}
    return update_of if any(update_of.values()) else {}


def _merged(steps: Steps, update_of: dict[_Step, _Step | None]) -> Steps:
    spans: dict[_Step, list[int]] = {}
    for row, key in enumerate(_keys(steps)):
        if update := update_of.get(key, key):
            spans.setdefault(update, [row, row])[1] = row
    first, last = np.array([*spans.values()], np.intp).reshape(-1, 2).T
    return steps.take(last)._replace(start=steps.start[first])


def _renamed(steps: Steps, kind_of: dict[_Step, str]) -> Steps:
    titles = np.array([kind_of.get(key, key[0]) for key in _keys(steps)], object)
    return steps._replace(name=titles, place=steps.numbers())


class _Pattern(NamedTuple):
    """Steps that run the same ops equally often."""

    rows: Rows
    counts: Times  # Of each feature, in one step.
    shares: NDArray[np.float64]  # Of the time.
    time: float  # That one step computes for.
    has_backward: bool

    def lacked_by(self, other: "_Pattern") -> float:
        """The share of its time that is in ops which the other never runs."""
        return float(self.shares[(other.counts == 0) & (self.counts > 0)].sum())

    def beyond(self, other: "_Pattern") -> float:
        """The same, with the executions that the other runs fewer of."""
        return float(self.shares @ (1 - other.counts / self.counts.clip(1)).clip(0))

    @property
    def comes_in_blocks(self) -> bool:
        blocks = 1 + np.count_nonzero(np.diff(self.rows) > 1)
        return bool(len(self.rows) >= thresholds.FEWEST_REPEATS * blocks)


def _kinds(
    worker: PlaneOps, steps: Steps, has_backward: Mask, recompiles: Mask
) -> dict[_Step, str]:
    """New names, for the steps of each kind that turns out to run several programs."""
    features, feature_of_kind = _features(worker)
    if len(features) < 3 and not has_backward.any():
        return {}
    rows = worker.op_rows(worker.with_role(Role.COMPUTE, Role.COLLECTIVE))
    start, end = worker.spans(rows)
    cell = steps.at(start) * len(features) + feature_of_kind[worker.plane.kind[rows]]
    counts, time = (
        np.bincount(cell, weights, (steps.size + 1) * len(features)).reshape(-1, len(features))[:-1]
        for weights in (None, end - start)
    )
    time[:, features.index(_COLLECTIVES)] = 0  # That is mostly waiting.
    keys, kind_of = _keys(steps), dict[_Step, str]()
    is_xla = worker.runs_xla
    for name, of_kind in steps.by_kind():
        working = of_kind[time[of_kind].any(axis=1)]
        # Markers that run ahead of a CPU's ops do not hold their own step's.
        if len(working) < len(of_kind) - 1 and is_xla:
            continue
        # What `torch.compile` makes anew has other kernels, but is the same program.
        compared = counts * (not recompiles[of_kind].any())
        patterns = _patterns(working, compared, time, has_backward)
        programs = _programs(patterns, steps.size, is_xla)
        for program, suffix in zip(programs, _suffixes(programs, features), strict=True):
            rows_of_program = np.concatenate([pattern.rows for pattern in program]).tolist()
            kind_of |= {keys[row]: f"{name} ({suffix})" for row in rows_of_program if suffix}
    return kind_of


def _features(worker: PlaneOps) -> tuple[list[str], Rows]:
    """What stays the same when a program's shapes change, or it is compiled anew."""
    kinds = zip(worker.op_of_kind.tolist(), worker.plane.kinds, strict=True)
    titles = [_feature(worker.ops[op], kind.name) if op >= 0 else "" for op, kind in kinds]
    time = Counter[str]()
    if len(set(titles) - {"", _COLLECTIVES}) > _MOST_FEATURES:
        for title, total in zip(titles, worker.time_of_kind.tolist(), strict=True):
            time[title] += total
        chosen = dict(time.most_common(_MOST_FEATURES))
        titles = [
            title if title in chosen or title == _COLLECTIVES else "other" for title in titles
        ]
    features = [_COLLECTIVES, *sorted(set(titles) - {"", _COLLECTIVES})]
    number = {title: at for at, title in enumerate(features)}
    return features, np.array([number.get(title, 0) for title in titles], np.intp)


def _feature(op: Op, kernel: str) -> str:
    if op.role != Role.COMPUTE:
        return _COLLECTIVES if op.role == Role.COLLECTIVE else ""
    if op.module:
        return names.without_program_id(op.module)
    if names.FUSED_KERNEL.match(kernel) or names.COMPILED_SPAN.match(op.name):
        return "compiled"
    if op.name != kernel and not names.ATTENTION_KERNEL.search(kernel):
        return op.name
    if names.MATRIX_KERNEL.search(kernel) and not names.ATTENTION_KERNEL.search(kernel):
        return "products"
    return re.sub(r"[._]?\d+", "", kernel_name(kernel).partition("<")[0])


def _patterns(rows: Rows, counts: Times, time: Times, has_backward: Mask) -> list[_Pattern]:
    """The most common first. Steps whose patterns are too rare to be listed keep their kind."""
    of_step = np.column_stack([counts[rows], has_backward[rows]])
    if not len(rows) or (of_step == of_step[0]).all():
        return []
    _, which, sizes = np.unique(of_step, axis=0, return_inverse=True, return_counts=True)
    patterns = []
    for number in np.argsort(-sizes, kind="stable")[:_MOST_PATTERNS]:
        alike = rows[which == number]
        total = time[alike].sum(axis=0)
        shares, mean = total / total.sum(), total.sum() / len(alike)
        patterns.append(_Pattern(alike, counts[alike[0]], shares, mean, has_backward[alike[0]]))
    return patterns


def _programs(patterns: Sequence[_Pattern], steps: int, is_xla: bool) -> list[list[_Pattern]]:
    programs: list[list[_Pattern]] = []
    for pattern in patterns:
        alike = (each for each in programs if not _differ(each[0], pattern, steps, is_xla))
        if program := next(alike, None):
            program.append(pattern)
        elif len(programs) < _MOST_PROGRAMS:
            programs.append([pattern])
    return programs


def _differ(usual: _Pattern, other: _Pattern, steps: int, is_xla: bool) -> bool:
    """A step that only does more has stalled, and one that only does less may have been cut."""
    may_be_cut = len(other.rows) == 1 and other.rows[0] in (0, steps - 1)
    if usual.has_backward != other.has_backward and not (may_be_cut and usual.has_backward):
        return True
    own_share = min(usual.lacked_by(other), other.lacked_by(usual))
    if own_share > thresholds.OTHER_PROGRAM_SHARE:
        return not (may_be_cut and is_xla)
    # A prefill and a decode may differ only in their attention, and in their length.
    shorter, longer = sorted([usual.time, other.time])
    if own_share > thresholds.OTHER_ATTENTION_SHARE and longer > 2 * shorter and not may_be_cut:
        return not is_xla
    # A straggler's extra work looks the same, but then its collectives go on as ever.
    keeps_collectives = usual.counts[0] == other.counts[0] > 0
    if is_xla or keeps_collectives or not (usual.comes_in_blocks and other.comes_in_blocks):
        return False
    smaller, larger = sorted([usual, other], key=lambda pattern: pattern.counts.sum())
    return bool(larger.lacked_by(smaller) and larger.beyond(smaller) > thresholds.PART_OF_PROGRAM)


def _suffixes(programs: Sequence[list[_Pattern]], features: Sequence[str]) -> list[str | None]:
    """They come out the same on every host, and in every run. Training keeps the marker's name."""
    patterns = [program[0] for program in programs]
    trains = any(pattern.has_backward for pattern in patterns)

    def suffix(pattern: _Pattern) -> str | None:
        peers = [p for p in patterns if p is not pattern and p.has_backward == pattern.has_backward]
        plain = FORWARD_ONLY if trains and not pattern.has_backward else None
        if all(
            peer.lacked_by(pattern) <= thresholds.OTHER_PROGRAM_SHARE
            and peer.counts.sum() < pattern.counts.sum()
            for peer in peers
        ):
            return plain
        own = pattern.shares * np.any([peer.counts == 0 for peer in peers], axis=0)
        is_longest = own.any() and all(2 * peer.time < pattern.time for peer in peers)
        if own.sum() <= thresholds.OTHER_PROGRAM_SHARE and not is_longest:
            return "less work"
        feature = features[own.argmax()]
        return None if names.TRAINING.search(feature) else feature

    return [suffix(pattern) for pattern in patterns]
