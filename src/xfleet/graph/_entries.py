"""What there is to run in a model."""

import re
from collections.abc import Mapping, Sequence

from xfleet._errors import BadInputError
from xfleet._yaml import suggestion
from xfleet.graph._exporting import export_function
from xfleet.graph._graph import Edge, Graph, Node, consumers_of, keep_only
from xfleet.graph._importing import import_graph, parse_edge
from xfleet.graph._library import CALLS, REF, functions_named_by
from xfleet.graph._reading import Model
from xfleet.graph._tensors import shape_from
from xfleet.protos.graph_pb2 import FunctionDef, MetaGraphDef
from xfleet.protos.node_pb2 import AttrValue


def signatures(model: Model) -> Mapping[str, MetaGraphDef.SignatureDef]:
    """With the default one first."""
    found = model._meta.signature_def
    keys = sorted(found, key=lambda key: (key != "serving_default", key))
    return {key: found[key] for key in keys if not key.startswith("__saved_model")}


def outputs_of(signature: MetaGraphDef.SignatureDef) -> list[str]:
    return [info.name for _, info in sorted(signature.outputs.items()) if info.name]


def train_ops(model: Model) -> list[str]:
    collections = model._meta.collection_def
    return list(collections["train_op"].node_list.value) if "train_op" in collections else []


def sinks(graph: Graph) -> list[str]:
    consumers = consumers_of(graph)
    return [name for name in graph.nodes if name not in consumers]


def entry_functions(model: Model, wanted: Sequence[str] = ()) -> list[FunctionDef]:
    """Those named; else the signatures; else the graph; else the functions that none calls."""
    functions, keys = model._library.functions, signatures(model)
    for name in wanted:
        if name not in functions and name not in keys:
            hint = suggestion(name, [*keys, *functions])
            raise BadInputError(f"it has no function or signature {name}{hint}")
    if chosen := wanted or list(keys):
        found = [functions.get(name) or _of_signature(model, name, keys[name]) for name in chosen]
        return list({function.signature.name: function for function in found}.values())
    if model._meta.graph_def.node:
        return [_wrap(model, "main", [], train_ops(model))]
    nodes = [node for function in functions.values() for node in function.node_def]
    called = {n.op for n in nodes} | {f.name for n in nodes for f in functions_named_by(n.attr)}
    return [f for name, f in functions.items() if name not in called] or list(functions.values())


def _of_signature(model: Model, key: str, signature: MetaGraphDef.SignatureDef) -> FunctionDef:
    producers = {parse_edge(name).node for name in outputs_of(signature)}
    nodes = [node for node in model._meta.graph_def.node if node.name in producers]
    if len(nodes) == 1 and nodes[0].op in CALLS and "f" in nodes[0].attr:
        return model._library.function(nodes[0].attr["f"].func.name)
    feeds = [info.name for _, info in sorted(signature.inputs.items()) if info.name]
    return _wrap(model, re.sub(r"\W", "_", key), feeds, outputs_of(signature))


def _wrap(model: Model, name: str, feeds: Sequence[str], fetches: Sequence[str]) -> FunctionDef:
    """A graph as a function: placeholders are its arguments, and fetches its results."""
    library = model._library
    graph = import_graph(model._meta.graph_def.node, library)
    fetched = [parse_edge(each) for each in fetches or sinks(graph)]
    fed = dict.fromkeys(map(parse_edge, feeds))
    if absent := {edge.node for edge in [*fetched, *fed]} - set(graph.nodes):
        raise BadInputError(f"it feeds or fetches {min(absent)}, which is not in the graph")
    keep_only(graph, (edge.node for edge in [*fetched, *fed]))
    fed |= dict.fromkeys(
        Edge(node.name) for node in graph.nodes.values() if node.op == "Placeholder"
    )

    function = FunctionDef(signature={"name": name, "is_stateful": True})

    def slot(op: str, edge: Edge, wanted: str) -> tuple[str, int]:
        dtype = library.output_dtypes(graph.nodes[edge.node])[edge.port] % REF
        plain = re.sub(r"^(?![a-z])", "t", re.sub(r"[^a-z0-9]", "_", wanted.lower()))
        return graph.add(Node(graph.unused_name(plain), op, [edge] * (op == "_Retval"))).name, dtype

    for edge in fetched:
        if library.output_dtypes(graph.nodes[edge.node]):
            result, dtype = slot("_Retval", edge, f"{edge.node}_result")
            graph.results.append(result)
            function.signature.output_arg.add(name=result, type=dtype)
        else:
            graph.control_returns[edge.node] = edge.node
    args = {}
    for index, edge in enumerate(fed):
        arg, dtype = slot("_Arg", edge, f"{edge.node}_arg")
        args[edge] = Edge(arg)
        graph.args.append(arg)
        function.signature.input_arg.add(name=arg, type=dtype)
        if (declared := graph.nodes[edge.node].attr("shape")).HasField("shape") and shape_from(
            declared.shape
        ):
            function.arg_attr[index].attr["_output_shapes"].CopyFrom(
                AttrValue(list={"shape": [declared.shape]})
            )
    for node in graph.nodes.values():
        node.inputs = [args.get(edge, edge) for edge in node.inputs]
        node.controls = [source for source in node.controls if Edge(source) not in args]
    keep_only(graph, [*graph.args, *graph.results, *graph.control_returns])
    library.add(wrapped := export_function(graph, function))
    return wrapped
