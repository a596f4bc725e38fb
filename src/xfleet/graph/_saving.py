"""A model as the `saved_model.pb` of a SavedModel, with its transformed functions in place."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from xfleet import BadInputError
from xfleet.graph._entries import Entry, entries_of
from xfleet.graph._exporting import export_graph
from xfleet.graph._importing import import_graph, parse_edge
from xfleet.graph._library import VARIABLES, Library, builtin_ops, every_node
from xfleet.graph._node import Edge
from xfleet.graph._reading import Model, main_graph_of
from xfleet.graph._serving import add_caller, add_main_op, add_signature, variables_in
from xfleet.graph._signatures import name_fields, signatures, tensors_in
from xfleet.graph._splicing import drop_lost_colocations, make_room, splice
from xfleet.graph._transform import Transformed
from xfleet.graph._wrapping import Seam
from xfleet.protos.graph_pb2 import FunctionDef, FunctionDefLibrary, MetaGraphDef, SavedModel

# Only for adding to a graph in Python. They list every node of a branch or a loop.
_CONTEXTS = ("cond_context", "while_context")


class Saved(NamedTuple):
    data: bytes
    tags: list[str]  # Of the graph that was transformed.
    signatures: list[str]  # Those that run a transformed function.
    inputs: set[str]  # Of those, by key and by node.
    is_untrained: bool  # Whether loading it gives its variables their initial values.


def as_saved_model(
    model: Model, result: Transformed, *, has_checkpoint: bool, is_original: bool = False
) -> Saved:
    """With `is_original`, it has the same signatures, but what they run is not transformed.

    Raises BadInputError if TensorFlow could not load it, for want of its variables.
    """
    graphs, library = model._graphs or [model._meta], model._library
    whole = SavedModel(saved_model_schema_version=1, meta_graphs=graphs)
    meta = whole.meta_graphs[graphs.index(model._meta)]
    is_untrained = not has_checkpoint and any(n.op in VARIABLES for n in meta.graph_def.node)
    if model._graphs and is_untrained:
        raise BadInputError("its variables are missing from the folder `variables` beside it")
    keys = [_signatures_for(entry, model, meta) for entry in result._entries]
    if not model._graphs:
        meta.meta_info_def.tags[:] = meta.meta_info_def.tags or ["serve"]
        add_main_op(meta, has_checkpoint)

    if not is_original:
        functions = Library(FunctionDefLibrary.FromString(result.library).function).functions
        for function in meta.graph_def.library.function:
            if function.signature.name in result.nodes_by_stage:
                function.CopyFrom(functions[function.signature.name])
        cut = [
            (functions[function.signature.name], seam, own_keys[0])
            for (function, _, seam), own_keys in zip(result._entries, keys, strict=True)
            if seam
        ]
        if cut:
            _put_back(meta, cut, library)
        _strip_default_attrs(meta, library)
    data, tags = whole.SerializeToString(deterministic=True), list(meta.meta_info_def.tags)
    served = list(dict.fromkeys(chain(*keys)))
    inputs = {
        name
        for signature in served
        for key, info in meta.signature_def[signature].inputs.items()
        for name in (key, info.name.partition(":")[0])
    }
    return Saved(data, tags, served, inputs, is_untrained)


def _signatures_for(entry: Entry, model: Model, meta: MetaGraphDef) -> list[str]:
    """Those that run the entry. One is added if nothing in the graph could."""
    function, keys, seam = entry
    if keys:
        return list(keys)
    if seam:
        return [add_signature(meta, function, seam, "tensors")]
    if not main_graph_of(model):
        return [add_signature(meta, function, add_caller(meta, function), "arguments")]
    return [
        key
        for key in signatures(model)
        if function in model._library.used_by([entries_of(model, [key])[0].function])
    ]


def _put_back(
    meta: MetaGraphDef, cut: Sequence[tuple[FunctionDef, Seam, str]], library: Library
) -> None:
    graph = import_graph(meta.graph_def.node, library)
    in_use = _names_in_use(meta, [key for _, _, key in cut])
    make_room(graph, [seam for _, seam, _ in cut], {parse_edge(name).node for name in in_use})
    for function, seam, key in cut:
        moved = splice(graph, function, seam)
        for message, field in name_fields(meta.signature_def[key].outputs.values()):
            setattr(message, field, _moved_name(getattr(message, field), moved))
        if "train_op" in meta.collection_def:
            names = meta.collection_def["train_op"].node_list.value
            names[:] = [_moved_name(name, moved) for name in names]
    drop_lost_colocations(graph)
    del meta.graph_def.node[:]
    meta.graph_def.node.extend(export_graph(graph).node)
    for key in meta.collection_def.keys() & _CONTEXTS:
        del meta.collection_def[key]


def _moved_name(name: str, moved: Mapping[Edge, Edge]) -> str:
    edge = moved.get(parse_edge(name), parse_edge(name))
    return f"{edge.node}:{edge.port}" if ":" in name else edge.node


def _names_in_use(meta: MetaGraphDef, transformed: Sequence[str]) -> Iterator[str]:
    """The tensors and nodes that the model names, but for what is being replaced."""
    for key, signature in meta.signature_def.items():
        yield from tensors_in(signature.inputs)
        yield from [] if key in transformed else tensors_in(signature.outputs)
    for key, collection in meta.collection_def.items():
        yield from [] if key == "train_op" else collection.node_list.value
    for variable in variables_in(meta, "variables", "trainable_variables", "local_variables"):
        yield from (name for _, name in variable.ListFields())
    yield from (asset.tensor_info.name for asset in meta.asset_file_def)


def _strip_default_attrs(meta: MetaGraphDef, library: Library) -> None:
    """So that a TensorFlow older than an attr can still load the model."""
    for node in (node for node in every_node(meta.graph_def) if node.op in builtin_ops()):
        for name, default in library.defaults(node.op).items():
            if name in node.attr and node.attr[name] == default:
                del node.attr[name]
