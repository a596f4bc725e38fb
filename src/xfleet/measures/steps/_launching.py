"""How a host sets each kind of step going, which decides what advice can apply to it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xfleet.measures.ops._launches import Launches
from xfleet.measures.ops._plane_ops import PlaneOps
from xfleet.measures.runtimes import _names as names
from xfleet.measures.steps._steps import Steps
from xfleet.xspace import Times


class Launching(NamedTuple):
    """Each is a mean over the steps of one kind."""

    step_name: str
    launches: float = 0  # Of single kernels.
    graph_launches: float = 0
    has_backward: bool = False
    is_compiled: bool = False  # By `torch.compile`.


def launches_in(steps: Steps, host: PlaneOps | None, launches: Launches) -> Iterator[Launching]:
    if not (host and steps.size):
        return
    is_graph = launches.called(names.GRAPH_LAUNCH)
    spans = (host.rows_named(name.match) for name in (names.BACKWARD_SPAN, names.COMPILED_SPAN))
    times: list[Times] = [
        launches.start[(launches.compute_ps > 0) & ~is_graph],
        launches.start[is_graph],
        *(host.plane.start_ps[rows] for rows in spans),
    ]
    if not any(map(len, times)):
        return
    counts = np.array([steps.count_in_periods(each) for each in times])
    for name, rows in steps.by_kind():
        kernels, graphs, backward, compiled = counts[:, rows].mean(axis=1).tolist()
        yield Launching(name, kernels, graphs, backward > 0, compiled > 0)
