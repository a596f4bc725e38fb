"""The graph to estimate: what is fetched from a model, and what is fed to it."""

from collections.abc import Mapping, Sequence

from xfleet._errors import BadInputError
from xfleet._yaml import suggestion
from xfleet.graph import Graph, Model
from xfleet.graph._entries import entry_functions, outputs_of, signatures, sinks, train_ops
from xfleet.graph._graph import keep_only
from xfleet.graph._importing import import_function, import_graph, parse_edge
from xfleet.graph._inlining import inline
from xfleet.graph._shapes import Tensors, infer_node
from xfleet.graph._tensors import Tensor
from xfleet.protos.tensor_pb2 import DT_RESOURCE

_FED = ("Placeholder", "PlaceholderWithDefault", "_Arg")


def fetched_graph(
    model: Model, function: str | None, fetches: Sequence[str], inlined: bool
) -> Graph:
    library, keys = model._library, signatures(model)
    if not model._meta.graph_def.node or (function and function not in keys):
        first, *others = entry_functions(model, [function] if function else [])
        if others:
            raise BadInputError(
                f"it has several functions, such as {first.signature.name}: choose a --function"
            )
        graph = import_function(first, library)
        fetches = fetches or [*graph.results, *graph.control_returns.values()]
    else:
        graph = import_graph(model._meta.graph_def.node, library)
        signature = keys[function] if function else next(iter(keys.values()), None)
        fetches = (
            fetches
            or ([] if function else train_ops(model))
            or (outputs_of(signature) if signature else sinks(graph))
        )

    roots = list(dict.fromkeys(parse_edge(name).node for name in fetches))
    for name in roots:
        if name not in graph.nodes:
            raise BadInputError(f"it has no node {name} to fetch{suggestion(name, graph.nodes)}")
    keep_only(graph, roots)
    if inlined:
        inline(graph, force=True)
        # A call that was fetched is a NoOp now, and its results are nodes of their own.
        outputs = tuple(f"Func/{name}/output/" for name in roots if graph.nodes[name].op == "NoOp")
        keep_only(graph, [*roots, *(name for name in graph.nodes if name.startswith(outputs))])
    return graph


def feeds_of(
    model: Model, graph: Graph, shapes: Mapping[str, Sequence[int]], batch_size: int | None
) -> Tensors:
    """The inputs whose shapes the user changes. A name is a node's, or a signature's for it."""
    inputs = {node.name: node for node in graph.nodes.values() if node.op in _FED}
    aliases = {name: name for name in inputs} | {
        key: fed
        for signature in signatures(model).values()
        for key, info in signature.inputs.items()
        if (fed := parse_edge(info.name).node) in inputs
    }
    wanted = {}
    for name, shape in shapes.items():
        if (name := parse_edge(name).node) not in aliases:
            raise BadInputError(f"it has no input {name}; it has: {', '.join(aliases) or 'none'}")
        wanted[aliases[name]] = tuple(shape)

    feeds = {}
    for name, node in inputs.items():
        (tensor,) = infer_node(node, [Tensor(0)] * len(node.inputs), graph._library)
        if name in wanted and tensor.dtype == DT_RESOURCE:
            feeds[name] = [tensor._replace(shape=(), held=wanted[name])]
        elif name in wanted:
            feeds[name] = [tensor._replace(shape=wanted[name])]
        elif batch_size and tensor.shape and tensor.shape[0] < 0:
            feeds[name] = [tensor._replace(shape=(batch_size, *tensor.shape[1:]))]
    return feeds
