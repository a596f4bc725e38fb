"""Stage 2: arguments stay where they are given, and results go to the function's device."""

from collections.abc import Sequence

from xfleet import BadInputError
from xfleet.graph._graph import Graph
from xfleet.protos.tensor_pb2 import DT_RESOURCE


def pin(graph: Graph, input_devices: Sequence[str], function_device: str | None) -> None:
    """One input device stands for all. With no function device, results are left to the placer."""
    if len(input_devices) not in (1, len(graph.args)):
        raise BadInputError(
            f"it has {len(graph.args)} arguments, but {len(input_devices)} input devices were given"
        )
    for index, name in enumerate(graph.args):
        graph.nodes[name].device = input_devices[index % len(input_devices)]
    for node in (graph.nodes[name] for name in graph.results):
        if function_device and node.attr("T").type != DT_RESOURCE:  # Which cannot be moved.
            node.device = function_device
