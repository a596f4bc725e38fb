"""Holds an estimate against the profile of the same graph, and fits a device to it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from xfleet import BadInputError
from xfleet.cost._estimate import Estimate, NodeCost, leaves_out_work
from xfleet.cost._names import pair
from xfleet.graph import Device
from xfleet.measures import measure_profile
from xfleet.xspace import Profile

_FUSED_DEPTH = 4
_NOT_OPS = ("annotation", "python", "compile", "Dataset", "kernel", "memcpy")


class Measured(NamedTuple):
    name: str
    op: str
    times: float
    ns: float


class Match(NamedTuple):
    measured: Measured  # In one step.
    nodes: list[NodeCost]  # Several, if it is an op that was fused from them.


class Row(NamedTuple):
    """Of one step. The side that lacks the op is None."""

    description: str
    estimated_count: int | None
    measured_count: float | None
    estimated_ns: int | None
    measured_ns: float | None
    ratio: float | None  # Estimated over measured.
    names: list[str]


@dataclass(frozen=True)
class Comparison:
    """An estimate compared with a profile of the same graph."""

    rows: Sequence[Row]
    """One row per op description, for one step.

    Matched ops come first, by largest error, and then ops that only one side has. A row has
    `description`, `estimated_count`, `measured_count`, `estimated_ns`, `measured_ns`, `ratio` and
    `names`. The side that lacks the op is None.
    """
    matched_share: float
    """The fraction of measured op time that was matched to nodes."""
    steps: int
    """How many steps the profile covers."""
    fitted_devices: Sequence[Device]
    """The estimate's devices, with the rates that fit the profile best."""
    estimated_ns: int
    """The estimated time of the matched ops, in one step."""
    measured_ns: float
    """The measured time of the matched ops, in one step."""
    is_lower_bound: bool
    """Whether `estimated_ns` leaves out work, which makes `ratio` too low."""

    @property
    def ratio(self) -> float | None:
        """`estimated_ns` over `measured_ns`, or None if no time was measured."""
        return self.estimated_ns / self.measured_ns if self.measured_ns else None


def compare_with_profile(estimate: Estimate, profile: Profile) -> Comparison:
    """Matches the ops of a profile to the nodes of an estimate, by name.

    Args:
        estimate: From `estimate_model`.
        profile: A TensorFlow profile of the same graph.

    Returns:
        The estimated and measured time of each op.

    Raises:
        BadInputError: The profile has none of the graph's ops.
    """
    measured, marked_steps = _measured_ops(profile)
    pairs = pair(estimate.nodes, measured)
    if not pairs:
        raise BadInputError("the profile has none of this graph's ops; XLA compiles them away")
    ratios = Counter(round(op.times / max(node.executions, 1)) for op, node in pairs.items())
    steps = marked_steps or max(ratios.most_common(1)[0][0], 1)

    def a_step(op: Measured) -> Measured:
        return op._replace(times=op.times / steps, ns=op.ns / steps)

    by_name, taken = {node.name: node for node in estimate.nodes}, {n.name for n in pairs.values()}
    matches = [
        Match(a_step(op), [node, *(_fused_into(node, by_name, taken) if op.op != node.op else [])])
        for op, node in pairs.items()
    ]
    unrun = [n for n in estimate.nodes if n.name not in taken and (n.operations or n.bytes)]
    rows = _matched_rows(matches) + _lone_rows(
        unrun, [a_step(op) for op in measured if op not in pairs]
    )
    share = sum(op.ns for op in pairs) / (sum(op.ns for op in measured) or 1)
    matched = [node for match in matches for node in match.nodes]
    return Comparison(
        rows,
        share,
        steps,
        fitted_devices=[_fit(device, matches) for device in estimate.options.devices],
        estimated_ns=sum(node.each_ns * node.executions for node in matched),
        measured_ns=sum(match.measured.ns for match in matches),
        is_lower_bound=any(leaves_out_work(node.doubt, estimate.options) for node in matched),
    )


def _measured_ops(profile: Profile) -> tuple[list[Measured], int]:
    tables = measure_profile(profile)
    rows = tables["ops"].to_pylist() if "ops" in tables else []
    ops = {}
    # Where an op has kernels, they are its time, and the host only launches them.
    for row in sorted(rows, key=lambda row: row["device"].startswith("/device:")):
        if row["category"] not in _NOT_OPS and row["role"] != "wait":
            ops[row["name"]] = Measured(
                row["name"], row["category"], row["occurrences"], row["self_ps"] / 1000
            )
    steps = tables["steps"].to_pylist() if "steps" in tables else []
    return list(ops.values()), len({row["step"] for row in steps if row["source"] == "markers"})


def _fused_into(node: NodeCost, by_name: Mapping[str, NodeCost], taken: set[str]) -> list[NodeCost]:
    """A fused op has the name of one node of its pattern. The others left no event of their own."""
    parts, frontier = [], [node]
    for _ in range(_FUSED_DEPTH):
        sources = [by_name[name] for each in frontier for name in each.sources if name in by_name]
        frontier = [n for n in dict.fromkeys(sources) if n.name not in taken and n.operations]
        taken.update(each.name for each in frontier)
        parts += frontier
    if node.op == "Sub":  # SquaredDifference keeps the first name.
        parts += [n for n in by_name.values() if n.op == "Square" and n.sources == (node.name,)]
        taken.update(each.name for each in parts)
    return parts


def _matched_rows(matches: Sequence[Match]) -> list[Row]:
    groups = defaultdict(list)
    for match in matches:
        main = max(match.nodes, key=lambda node: node.each_ns)
        groups[main.description.replace(main.op, match.measured.op, 1)].append(match)
    rows = []
    for description, group in groups.items():
        nodes = [node for match in group for node in match.nodes]
        estimated, ns = (
            sum(n.each_ns * n.executions for n in nodes),
            sum(m.measured.ns for m in group),
        )
        counts = sum(m.nodes[0].executions for m in group), sum(m.measured.times for m in group)
        rows.append(
            Row(
                description,
                *counts,
                estimated,
                ns,
                estimated / ns if ns else None,
                [n.name for n in nodes],
            )
        )
    return sorted(rows, key=lambda row: -abs((row.estimated_ns or 0) - (row.measured_ns or 0)))


def _lone_rows(unrun: Sequence[NodeCost], unforeseen: Sequence[Measured]) -> list[Row]:
    groups = defaultdict(list)
    for node in sorted(unrun, key=lambda node: -node.execution_ns):
        groups[node.description].append(node)
    return [
        Row(f"[Op={op.op}]", None, op.times, None, op.ns, None, [op.name])
        for op in sorted(unforeseen, key=lambda op: -op.ns)
    ] + [
        Row(
            key,
            sum(n.executions for n in nodes),
            None,
            sum(n.each_ns * n.executions for n in nodes),
            None,
            None,
            [n.name for n in nodes],
        )
        for key, nodes in groups.items()
    ]


def _fit(device: Device, matches: Sequence[Match]) -> Device:
    """Least squares of time on operations, bytes and launches, with no rate below zero."""
    samples = [
        (
            sum(n.operations for n in nodes),
            sum(n.bytes for n in nodes),
            1,
            measured.ns / measured.times,
        )
        for measured, nodes in matches
        if nodes[0].device == device.name
        and measured.ns
        and any(n.operations or n.bytes for n in nodes)
        and not any(n.doubt in ("op", "shape") for n in nodes)  # Whose counts are too low.
    ]
    if len(samples) < 3:
        return device
    table = np.array(samples, float)
    table /= np.sqrt(table[:, 3:])  # Between absolute and relative error.
    fits = []
    for columns in (list(some) for size in (3, 2, 1) for some in combinations(range(3), size)):
        costs = np.zeros(3)
        costs[columns] = np.linalg.lstsq(table[:, columns], table[:, 3])[0]
        if (costs >= 0).all():
            fits.append(
                (float(np.square(table[:, :3] @ costs - table[:, 3]).sum()), costs.tolist())
            )
    an_operation, a_byte, overhead = (max(ns, 1e-9) for ns in min(fits)[1])
    return replace(
        device, gigaops=1 / an_operation, bandwidth=1e6 / a_byte, overhead_ns=round(overhead)
    )
