"""What a graph computes, when nothing says what to fetch."""

from xfleet.graph._graph import MERGES, Graph, consumers_of, in_order
from xfleet.graph._library import VARIABLES
from xfleet.graph._node import Node
from xfleet.protos.tensor_pb2 import DT_RESOURCE, DT_VARIANT

_ASSIGNS = ("Assign", "AssignVariableOp")
_MADE_WITH_A_VARIABLE = (*_ASSIGNS, "Identity", "ReadVariableOp")
# Whatever follows from one of these is a saver, an initialiser or a check of one.
_UPKEEP = frozenset(
    """Save SaveV2 SaveSlices Restore RestoreV2 RestoreSlice MergeV2Checkpoints ShardedFilename
    IsVariableInitialized VarIsInitializedOp""".split()
)
FILLS_A_TABLE = ("InitializeTable", "LookupTableImport")


def sinks(graph: Graph) -> list[str]:
    """The nodes that no other needs, but for savers, initialisers and what cannot be fetched."""
    consumers = consumers_of(graph)
    ends = [name for name in graph.nodes if name not in consumers]
    unwanted = _upkeep(graph) | inside_control_flow(graph)
    return [n for n in ends if n not in unwanted and _is_computed(graph.nodes[n], graph)] or ends


def _is_computed(node: Node, graph: Graph) -> bool:
    """Freezing leaves unused placeholders, and the Exits of a loop's handles."""
    dtypes = graph._library.output_dtypes(node)
    is_handle = node.op == "Exit" and dtypes[0] in (DT_RESOURCE, DT_VARIANT)
    return node.op != "Placeholder" and not is_handle


def _upkeep(graph: Graph) -> set[str]:
    downstream: set[str] = set()
    found: set[str] = set()
    for node in in_order(graph):
        if node.op in _UPKEEP or not downstream.isdisjoint(node.sources()):
            downstream.add(node.name)
        only_waits = node.op == "NoOp" or (node.op == "ReadVariableOp" and node.controls)
        follows = only_waits and found.issuperset(node.controls)
        if node.name in downstream or follows or _sets_up(node, graph):
            found.add(node.name)
    return found


def _sets_up(node: Node, graph: Graph) -> bool:
    """Whether it fills a table, loads a variable, or is among the nodes that come with one."""
    if node.op in _ASSIGNS and graph.nodes[node.inputs[1].node].op == "Placeholder":
        return True
    source = node
    while source.op in _MADE_WITH_A_VARIABLE:
        source = graph.nodes[source.inputs[0].node]
    is_its_own = source.op in VARIABLES and node.name.startswith(f"{source.name}/")
    return is_its_own or node.op.startswith((*FILLS_A_TABLE, "MakeIterator"))


def inside_control_flow(graph: Graph) -> set[str]:
    """A node in a lowered branch may never run, and one in a lowered loop runs many times."""
    depths: dict[str, int] = {}
    for node in in_order(graph):
        op, before = node.op.removeprefix("Ref"), [graph.nodes[e.node].op for e in node.inputs]
        is_of_a_loop = any(each.endswith(("LoopCond", "NextIteration")) for each in before)
        opens = op == "Enter" or (op == "Switch" and not is_of_a_loop)
        closes = op == "Exit" or (node.op in MERGES and not is_of_a_loop)
        outer = max((depths.get(source, 0) for source in node.sources()), default=0)
        depths[node.name] = outer + opens - closes
    return {name for name, depth in depths.items() if depth > 0}
