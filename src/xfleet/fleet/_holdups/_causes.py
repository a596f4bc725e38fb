"""The op or annotation in which late workers differ from their peers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from xfleet.fleet._growth import all_grew
from xfleet.fleet._holdups._loading import DEVICE, Loaded
from xfleet.fleet._kinds import StepKind
from xfleet.fleet._run_data import RunData
from xfleet.lockstep import Floats, Holdup, Kind, evenly, members_of, numbered
from xfleet.measures import Role, family, without_program_id
from xfleet.xspace import PS_PER_MS

_PEERS = 9
_STEPS = 24
_LEAST_EXPLAINED = 0.2

# Each holdup has sides: 0 is its culprits, and each of the rest is a peer.
# Leaving out the slowest step keeps a one-off, such as a compilation, from taking the blame.
_TIMES = f"""
    WITH cells AS (
        SELECT *, count(*) OVER (PARTITION BY holdup, side) AS steps FROM (
            SELECT unnest($holdup) AS holdup, unnest($side) AS side, unnest($host) AS host,
                   unnest($device) AS its_device, unnest($step) AS step
        )
    )
    SELECT holdup, side, module, name, min(role) AS role, min(category) AS category,
           (min(steps) > 2)::INTEGER AS left_out,
           (sum(exposed_ps) - left_out * max(exposed_ps)) / (min(steps) - left_out) AS exposed,
           (sum(self_ps) - left_out * max(self_ps)) / (min(steps) - left_out) AS self
    FROM all_step_ops JOIN cells USING (host, step)
    WHERE run = $run AND step_name = $kind AND host IN (SELECT unnest($host))
      AND (role IN ('compute', 'transfer', 'host') OR category = 'annotation')
      AND ({DEVICE} = its_device OR device ^@ '/host:')
    GROUP BY holdup, side, module, name
"""


class Cause(NamedTuple):
    name: str | None = None
    has_doubled: bool = False
    is_in_all_ops: bool = False


class _Op(NamedTuple):
    module: str
    name: str
    role: str


def find_causes(
    run: RunData, kind: StepKind, loaded: Loaded, holdups: Sequence[Holdup]
) -> list[Cause]:
    cells = [
        {"holdup": index, "side": side, "step": loaded.steps[at], **loaded.workers[who]._asdict()}
        for index, holdup in enumerate(holdups)
        for side, who, at in _cells(holdup)
    ]
    if not cells:
        return [Cause()] * len(holdups)
    columns = pa.Table.from_pylist(cells).to_pydict()
    times: list[dict[_Op, Floats]] = [defaultdict(_no_times) for _ in holdups]
    for row in run.views.rows(_TIMES, run=run.name, kind=kind.name, **columns):
        # A span around the step is more exposed on the late host, but lasts no longer there.
        whole = row["self"] if row["category"] == "annotation" else row["exposed"]
        op = _Op(without_program_id(row["module"]), row["name"], row["role"])
        times[row["holdup"]][op][row["side"]] += np.array([row["exposed"], whole]) / PS_PER_MS
    return list(map(_cause, holdups, times))


def _no_times() -> Floats:
    """For each side: the exposed time, and that of the whole span."""
    return np.zeros((1 + _PEERS, 2))


def _cells(holdup: Holdup) -> Iterator[tuple[int, int, int]]:
    """Sides, workers and steps. Where there are several culprits, they take turns."""
    peers = holdup.peers[evenly(len(holdup.peers), _PEERS)]
    for at in evenly(len(holdup.steps), _STEPS) if holdup.kind != Kind.LINK else ():
        for side, worker in enumerate([holdup.workers[at % len(holdup.workers)], *peers]):
            yield side, worker, holdup.steps[at]


def _cause(holdup: Holdup, times: Mapping[_Op, Floats]) -> Cause:
    if not (times and holdup.excess_ms > 0 and (peers := min(len(holdup.peers), _PEERS))):
        return Cause()
    ops = sorted(times)
    by_side = np.array([times[op] for op in ops])
    usual = np.median(by_side[:, 1 : 1 + peers], axis=1)
    usual, excess = usual[:, 0], (by_side[:, 0] - usual).min(axis=1)
    is_work = np.array([op.role in (Role.COMPUTE, Role.TRANSFER) for op in ops])
    is_in_ops = bool(excess[is_work].sum() > holdup.excess_ms / 2)
    is_in_all_ops = is_in_ops and all_grew(usual[is_work], excess[is_work])

    # By family, in case this host's compiler numbered its ops differently.
    families = members_of(numbered(np.array([f"{op.module} {family(op.name)}" for op in ops])))
    # An annotation that is named like a wait, with nothing running meanwhile, may be all there is.
    for chosen in ([some for some in families if ops[some[0]].role != Role.WAIT], families):
        top = max(chosen, key=lambda some: excess[some].sum(), default=families[0][:0])
        if excess[top].sum() >= _LEAST_EXPLAINED * holdup.excess_ms or is_in_all_ops:
            has_doubled = bool(excess[top].sum() > usual[top].sum())
            return Cause(ops[top[excess[top].argmax()]].name, has_doubled, is_in_all_ops)
    return Cause()
