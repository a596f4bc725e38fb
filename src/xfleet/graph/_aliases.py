"""Which nodes read a TF1 variable's own buffer, and so see it change."""

from collections.abc import Sequence

from xfleet.graph._graph import Graph
from xfleet.graph._library import REF
from xfleet.graph._node import Node
from xfleet.graph._shapes import PASS_THROUGH

# With some inputs or with all, the kernels of these give out the very buffer that they got.
_MAY_SHARE = PASS_THROUGH | frozenset(
    """Switch RefSwitch Merge RefMerge Reshape Squeeze ExpandDims Bitcast Cast Tile Slice
    StridedSlice Split SplitV Unpack Pack ConcatV2 Transpose Pad PadV2 BroadcastTo AddN Sum Mean
    Prod Max Min EnsureShape CheckNumerics PlaceholderWithDefault If While Case StatelessIf
    StatelessWhile StatelessCase PartitionedCall StatefulPartitionedCall""".split()
)


def readers_of_references(graph: Graph, order: Sequence[Node]) -> set[str]:
    """Even `v * 1` is needed there: it is how a graph keeps the value from before an update."""
    shared: set[str] = set()
    readers = set()
    for node in order:
        if any(edge.node in shared for edge in node.inputs):
            readers.add(node.name)
        passes_on = node.name in readers and node.op in _MAY_SHARE
        if passes_on or any(dtype > REF for dtype in graph._library.output_dtypes(node)):
            shared.add(node.name)
    return readers
