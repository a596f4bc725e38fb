"""The graph to estimate: what is fetched from a model, and what is fed to it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xfleet import BadInputError
from xfleet.cost._task import shape_text
from xfleet.graph import (
    Edge,
    Graph,
    Model,
    Node,
    Shape,
    Signature,
    Tensor,
    Tensors,
    agree,
    edges_named,
    entries_of,
    import_function,
    import_graph,
    in_order,
    infer_node,
    inline,
    inputs_of,
    keep_only,
    library_of,
    main_graph_of,
    parse_edge,
    read_instead,
    refine,
    shape_proto,
    signatures,
    sinks,
    tensor_name,
    tensors_in,
    train_ops,
)
from xfleet.protos.node_pb2 import AttrValue
from xfleet.protos.tensor_pb2 import DT_RESOURCE
from xfleet.words import first_of

_FED = ("Placeholder", "PlaceholderWithDefault", "_Arg")


class Subject(NamedTuple):
    graph: Graph
    inputs: Mapping[str, str]  # The nodes that are fed, by each name that a user may know one by.


class Feeds(NamedTuple):
    tensors: Tensors  # The inputs whose shapes the user changes.
    unsized: Mapping[str, Shape | None]  # Those that are still not known in full.
    warnings: list[str]


def subject_of(
    model: Model, function: str | None, feeds: Sequence[str], fetches: Sequence[str], inlined: bool
) -> Subject:
    library, keys, signature = library_of(model), signatures(model), Signature()
    if not main_graph_of(model) or (function and function not in keys):
        first, *others = (e.function for e in entries_of(model, [function] if function else []))
        if others:
            names = ", ".join(first_of([each.signature.name for each in [first, *others]], 12))
            raise BadInputError(f"it has several functions; choose one with --function: {names}")
        graph = import_function(first, library)
        fetches = fetches or [*graph.results, *graph.control_returns.values()]
    else:
        graph = import_graph(main_graph_of(model), library)
        signature = keys[function] if function else next(iter(keys.values()), signature)
        if function or fetches or not train_ops(model):
            feeds = feeds or tensors_in(signature.inputs)
            fetches = fetches or tensors_in(signature.outputs)
        fetches = fetches or train_ops(model) or sinks(graph)

    fetched = edges_named(graph, fetches, "fetch")
    stand_ins = _cut(graph, edges_named(graph, feeds, "feed"))
    roots = list(dict.fromkeys(stand_ins.get(edge, edge).node for edge in fetched))
    keep_only(graph, roots)
    if inlined:
        inline(graph, force=True)
        # A call that was fetched is a NoOp now, and its results are nodes of their own.
        outputs = tuple(f"Func/{name}/output/" for name in roots if graph.nodes[name].op == "NoOp")
        keep_only(graph, [*roots, *(name for name in graph.nodes if name.startswith(outputs))])
    return Subject(graph, _names_of_inputs(graph, stand_ins, [*keys.values(), signature]))


def _cut(graph: Graph, fed: Sequence[Edge]) -> dict[Edge, Edge]:
    """Gives each fed tensor that the graph would compute a placeholder to stand in for it."""
    if not (
        inner := [edge for edge in dict.fromkeys(fed) if graph.nodes[edge.node].op not in _FED]
    ):
        return {}
    known: Tensors = {}
    for node in in_order(graph):
        known[node.name] = infer_node(node, inputs_of(node, known), library_of(graph))
    stand_ins = {}
    for edge in inner:
        dtype, shape, *_ = known[edge.node][edge.port]
        attrs = {
            "dtype": AttrValue(type=dtype),  # type: ignore[arg-type]
            "shape": AttrValue(
                shape={"unknown_rank": True} if shape is None else shape_proto(shape)
            ),
        }
        node = Node(graph.unused_name(f"{edge.node}/fed"), "Placeholder", attrs=attrs)
        stand_ins[edge] = Edge(graph.add(node).name)
    read_instead(graph, stand_ins)
    return stand_ins


def _names_of_inputs(
    graph: Graph, stand_ins: Mapping[Edge, Edge], described: Sequence[Signature]
) -> dict[str, str]:
    """A signature's key for an input comes first, being what users know best."""
    named = {key: parse_edge(info.name) for each in described for key, info in each.inputs.items()}
    named |= {tensor_name(edge): edge for edge in stand_ins}
    nodes = {key: stand_ins.get(edge, edge).node for key, edge in named.items()}
    own = [name for name, node in graph.nodes.items() if node.op in _FED]
    hidden = {edge.node for edge in stand_ins.values()}
    return {k: n for k, n in nodes.items() if n in own} | {n: n for n in own if n not in hidden}


def feeds_of(
    subject: Subject, shapes: Mapping[str, Sequence[int]], batch_size: int | None
) -> Feeds:
    """Raises BadInputError for a shape that the input cannot have."""
    graph, inputs = subject
    given = {_input_called(name, inputs): tuple(shape) for name, shape in shapes.items()}
    tensors, unsized, warnings, is_batch_used = {}, {}, [], False
    for name in dict.fromkeys(inputs.values()):
        node, label = graph.nodes[name], next(key for key in inputs if inputs[key] == name)
        (tensor,) = infer_node(node, [Tensor(0)] * len(node.inputs), library_of(graph))
        is_variable = tensor.dtype == DT_RESOURCE
        shape = declared = tensor.held if is_variable else tensor.shape
        if name in given:
            shape = _narrowed(declared, given[name], node, label)
            if shape == declared:
                warnings.append(f"--input_shape changed nothing: {label} has that shape anyway")
        if batch_size and shape and shape[0] < 0 and not is_variable:
            shape, is_batch_used = (batch_size, *shape[1:]), True
        if shape != declared:
            own, held = ((), shape) if is_variable else (shape, None)
            tensors[name] = [tensor._replace(shape=own, held=held)]
        if shape is None or -1 in shape:
            unsized[label] = shape
    if batch_size and not is_batch_used:
        why = "no input has a known rank and an unknown first dimension"
        warnings.append(f"--batch_size changed nothing: {why}")
    return Feeds(tensors, unsized, warnings)


def _input_called(name: str, inputs: Mapping[str, str]) -> str:
    if not (found := inputs.get(name) or inputs.get(name.removesuffix(":0"))):
        raise BadInputError(f"it has no input {name}; it has: {', '.join(inputs) or 'none'}")
    return found


def _narrowed(declared: Shape | None, given: Shape, node: Node, label: str) -> Shape | None:
    # In old graphs a placeholder of any shape looks like a scalar.
    may_be_any = declared == () and node.op == "Placeholder" and "_output_shapes" not in node.attrs
    if not (agree(declared, given) or may_be_any):
        raise BadInputError(
            f"its input {label} is {shape_text(declared)}, so it cannot be {shape_text(given)}"
        )
    return refine(given, declared)
