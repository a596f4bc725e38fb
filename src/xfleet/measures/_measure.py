"""A profile's measures, as columns."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xfleet._arrow import Columns, labels
from xfleet.hlo import HloProtoMap
from xfleet.measures._account import Account
from xfleet.measures._activity import Activity, add_to_tally, new_tally
from xfleet.measures._classify import Op, Role
from xfleet.measures._intervals import Cover
from xfleet.measures._steps import Steps, find_steps
from xfleet.xspace._model import Plane, Profile

OTHER_OPS = Op(None, "(other ops)", "other", Role.COMPUTE)
_CELLS_AT_A_TIME = 1 << 17
_LARGE_PLANE_EVENTS = 750_000


def measure_profile(profile: Profile) -> Mapping[str, pa.Table]:
    """The tables `ops`, `kernels`, `steps` and `step_ops` of one host. An empty one is left out."""
    modules = HloProtoMap()
    modules.add_profile(profile)
    parts: dict[str, list[pa.Table]] = {}
    for table, columns in measure(profile, modules):
        if len(rows := pa.table(columns)):
            parts.setdefault(table, []).append(rows)
    return {name: pa.concat_tables(each, promote_options="default") for name, each in parts.items()}


def steps_of(profile: Profile) -> list[Steps]:
    """The steps of each plane that has events."""
    return find_steps([Activity(plane, HloProtoMap()) for plane in profile.planes if len(plane)])


def measure(profile: Profile, modules: HloProtoMap) -> Iterator[tuple[str, Columns]]:
    """Works everything out at once, but lays the rows out only as they are asked for."""
    activities = [Activity(plane, modules) for plane in profile.planes if len(plane)]
    accounts = list(map(_account, activities, find_steps(activities)))
    devices = [a for a in accounts if a.activity.is_device and len(a.steps.number)]
    workers = devices or accounts  # With no accelerator, the host runs the ops.
    busy = Cover.union(account.busy for account in workers)
    for account in accounts:
        account.hide_behind(busy)
    return _tables(accounts, workers)


def _account(activity: Activity, steps: Steps) -> Account:
    account = Account(activity, steps)
    if len(activity.plane) > _LARGE_PLANE_EVENTS:
        pa.system_memory_pool().release_unused()  # malloc keeps the gaps that NumPy left.
    return account


def _tables(
    accounts: Sequence[Account], workers: Sequence[Account]
) -> Iterator[tuple[str, Columns]]:
    names = device_names([account.activity.plane for account in accounts])
    for account, device in zip(accounts, names, strict=True):
        yield "ops", _ops(account, device)
        if account.activity.has_kernels:
            yield "kernels", _kernels(account.activity, device)
        if account in workers:
            yield "steps", _steps(account, device)
        for columns in _step_ops(account, device):
            yield "step_ops", columns


def device_names(planes: Sequence[Plane]) -> list[str]:
    """The planes' names, with `#2` and so on after one that repeats."""
    seen: dict[str, int] = {}
    names = []
    for plane in planes:
        seen[plane.name] = number = seen.get(plane.name, 0) + 1
        names.append(plane.name if number == 1 else f"{plane.name}#{number}")
    return names


def _identify(device: str, ops: Sequence[Op], indices: NDArray[np.integer]) -> Columns:
    columns = {name: labels([op[i] for op in ops], indices) for i, name in enumerate(Op._fields)}
    return {"device": labels([device], np.zeros(len(indices), np.int32)), **columns}


def _ops(account: Account, device: str) -> Columns:
    ran = np.flatnonzero(account.tally[:, 0])
    occurrences, total, shortest, longest = account.tally[ran].T
    only_aggregates = shortest > longest
    return {
        **_identify(device, account.activity.ops, ran),
        "occurrences": occurrences,
        "total_ps": total,
        "self_ps": account.self_ps[ran],
        "min_ps": np.where(only_aggregates, total // occurrences, shortest),
        "max_ps": np.where(only_aggregates, total // occurrences, longest),
    }


def _kernels(gpu: Activity, device: str) -> Columns:
    keys = [(op, k.name) for op, k in zip(gpu.op_of_kind.tolist(), gpu.plane.kinds, strict=True)]
    index = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    of_kind = np.array([index[key] for key in keys], np.int32)
    tally = new_tally(len(index))
    for line in gpu.lines:
        add_to_tally(tally, of_kind[gpu.plane.kind[line.rows]], gpu.plane.duration_ps[line.rows])
    ran = np.flatnonzero(tally[:, 0])
    op = _identify(device, [gpu.ops[op] for op, _ in index], ran)
    return {
        "device": op["device"],
        "module": op["module"],
        "op": op["name"],
        "name": labels([name for _, name in index], ran),
        **dict(zip(["occurrences", "total_ps", "min_ps", "max_ps"], tally[ran].T, strict=True)),
    }


def _steps(account: Account, device: str) -> Columns:
    number, start, end, source = account.steps
    busy = account.busy.within(start, end)
    constant = np.zeros(len(number), np.int32)
    return {
        "device": labels([device], constant),
        "step": number,
        "start_ps": start,
        "duration_ps": end - start,
        "compute_ps": account.compute_ps,
        "collective_ps": busy - account.compute_ps,
        "idle_ps": end - start - busy,
        "gap_ps": start - np.append(start[:1], end[:-1]),
        "source": labels([source], constant),
    }


def _step_ops(account: Account, device: str) -> Iterator[Columns]:
    ops = [*(account.activity.ops[index] for index in account.detailed), OTHER_OPS]
    numbers = account.steps.number
    # Op by op, which turns the columns of names into long runs.
    ops_at_a_time = max(_CELLS_AT_A_TIME // max(len(numbers), 1), 1)
    for at in range(0, len(ops), ops_at_a_time):
        part = slice(at, at + ops_at_a_time)
        cells = account.self_by_step[part]
        ran = cells > 0
        yield {
            **_identify(device, ops[part], np.repeat(np.arange(len(ran)), ran.sum(axis=1))),
            "step": np.broadcast_to(numbers, ran.shape)[ran],
            "self_ps": cells[ran],
            "exposed_ps": (cells - account.hidden_by_step[part])[ran],
        }
