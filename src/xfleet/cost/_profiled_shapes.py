"""The shapes that a graph's tensors had in a profile. TensorFlow notes them at tracer level 3."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from xfleet.cost._names import pair
from xfleet.cost._task import Task, shape_text
from xfleet.graph import PASS_THROUGH, Edge, Shape, agree
from xfleet.xspace import HOST_PLANE, Profile

Shapes = tuple[Shape | None, ...]

_SAMPLES = 32  # Of the events of one op.
_FUSED_DEPTH = 4
_DIMS = re.compile(r"\w+\[(\d{1,18}(?:,\d{1,18})*)?\]")


class Seen(NamedTuple):
    name: str
    op: str
    inputs: Shapes  # Of the execution whose size is nearest to the mean.
    varies: bool


def shapes_in(profile: Profile) -> list[Seen]:
    samples: dict[tuple[str, str], list[Shapes]] = defaultdict(list)
    for plane in (each for each in profile.planes if each.name == HOST_PLANE):
        for kind, texts in plane.sample("shape", _SAMPLES):
            name, _, op = kind.name.rpartition(":")
            samples[name, op] += (_parse(t) for t in map(str, texts) if t.startswith("("))
    return [
        Seen(name, op, _typical(found), varies=len(set(found)) > 1)
        for (name, op), found in samples.items()
        if name and found
    ]


def _parse(text: str) -> Shapes:
    """As in `(half[4,384];;int32[])`, where the second input is a handle."""
    matches = (_DIMS.fullmatch(each) for each in text.strip("()").split(";"))
    return tuple(m and tuple(map(int, m[1].split(",") if m[1] else ())) for m in matches)


def _typical(executions: Sequence[Shapes]) -> Shapes:
    sizes = {each: sum(math.prod(shape or ()) for shape in each) for each in executions}
    mean = sum(sizes[each] for each in executions) / len(executions)
    return min(sizes, key=lambda each: abs(sizes[each] - mean))


def learn_shapes(tasks: Sequence[Task], profile: Profile) -> tuple[dict[Edge, Shape], list[str]]:
    """The shapes of the tensors that were not known, and warnings."""
    by_name = {task.name: task for task in tasks}
    learnt: dict[Edge, Shape] = {}
    warnings = {}
    for seen, namesake in pair(tasks, shapes_in(profile)).items():
        if not (task := _reader(namesake, seen.op, by_name)):
            continue
        inputs = list(zip(task.sources, task.inputs, seen.inputs, strict=False))
        if all(agree(tensor.shape, shape) for _, tensor, shape in inputs):
            unknown = {edge: s for edge, t, s in inputs if s is not None and not t.is_sized}
            learnt |= {same: s for edge, s in unknown.items() for same in _copies(edge, by_name)}
            if unknown and seen.varies:
                warnings["varies"] = (
                    "its shapes vary in the profile: using the shapes nearest the mean size"
                )
        elif "MatMul" in task.op or "Conv" in task.op:
            # Grappler may reorder the dimensions, but that leaves the size as it is.
            ours, theirs = task.inputs[0], seen.inputs[0] or ()
            if ours.is_sized and ours.elements != math.prod(theirs):
                warnings["other"] = (
                    f"the profile has other shapes, so the ratios are misleading: {task.name} "
                    f"got {shape_text(theirs)} there, and {shape_text(ours.shape)} here"
                )
    return learnt, list(warnings.values())


def _reader(task: Task, op: str, by_name: Mapping[str, Task]) -> Task | None:
    """A fused op has the name of the last node of its pattern, and the inputs of the first."""
    for _ in range(_FUSED_DEPTH):
        if op == task.op or (op.startswith("_") and op.endswith(task.op)):
            return task
        if not task.sources or task.sources[0].node not in by_name:
            break
        task = by_name[task.sources[0].node]
    return None


def _copies(edge: Edge, by_name: Mapping[str, Task]) -> Iterator[Edge]:
    """The tensor, and those that it is a plain copy of."""
    yield edge
    while (source := by_name.get(edge.node)) and source.op in PASS_THROUGH:
        yield (edge := source.sources[edge.port])
