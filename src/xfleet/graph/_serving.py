"""What a bare graph or a library lacks to be served: signatures, and an op that sets it up."""

from typing import Literal

from xfleet import BadInputError
from xfleet.graph._exporting import tensor_name
from xfleet.graph._importing import parse_edge
from xfleet.graph._library import REF, VARIABLES
from xfleet.graph._node import Edge
from xfleet.graph._signatures import DEFAULT_SIGNATURE, Signature, TensorInfo
from xfleet.graph._sinks import FILLS_A_TABLE
from xfleet.graph._wrapping import Seam
from xfleet.protos.graph_pb2 import FunctionDef, MetaGraphDef, VariableDef
from xfleet.protos.node_pb2 import AttrValue
from xfleet.protos.tensor_pb2 import DT_INVALID, DT_RESOURCE, DT_VARIANT

Labels = Literal["arguments", "tensors"]  # What a signature's inputs and outputs are named after.

_NOT_PLAIN = (DT_INVALID, DT_RESOURCE, DT_VARIANT)
_PREDICT = "tensorflow/serving/predict"
_MAIN_OP = "saved_model_main_op"
_ANY_SHAPE = AttrValue(shape={"unknown_rank": True})


def add_caller(meta: MetaGraphDef, function: FunctionDef) -> Seam:
    """A graph that only calls a function."""
    signature = function.signature
    call = meta.graph_def.node.add(name=f"call/{signature.name}", op="StatefulPartitionedCall")
    call.attr["f"].func.name = signature.name
    call.attr["Tin"].list.type.extend(arg.type for arg in signature.input_arg)
    call.attr["Tout"].list.type.extend(arg.type for arg in signature.output_arg)
    for index, arg in enumerate(signature.input_arg):
        attrs = {"dtype": AttrValue(type=arg.type), "shape": _shape_of_argument(function, index)}
        call.input.append(f"{call.name}/{arg.name}")
        meta.graph_def.node.add(name=call.input[-1], op="Placeholder", attr=attrs)
    results = [Edge(call.name, port) for port in range(len(signature.output_arg))]
    return Seam([*map(Edge, call.input)], results, [] if results else [call.name])


def add_signature(meta: MetaGraphDef, function: FunctionDef, seam: Seam, labels: Labels) -> str:
    """Returns its key: the default one if that is free, else the function's name."""
    name, args = function.signature.name, function.signature.input_arg
    results = function.signature.output_arg
    if odd := [arg.name for arg in [*args, *results] if arg.type in _NOT_PLAIN]:
        raise BadInputError(
            f"{odd[0]} of {name} is not a plain tensor, but a variable or other resource"
        )
    key = name if DEFAULT_SIGNATURE in meta.signature_def else DEFAULT_SIGNATURE
    (signature := meta.signature_def[key]).CopyFrom(Signature(method_name=_PREDICT))
    for index, (edge, arg) in enumerate(zip(seam.feeds, args, strict=True)):
        info = signature.inputs[arg.name if labels == "arguments" else tensor_name(edge)]
        _describe(info, edge, arg.type, _shape_of_argument(function, index))
    for edge, arg in zip(seam.results, results, strict=True):
        info = signature.outputs[arg.name if labels == "arguments" else tensor_name(edge)]
        _describe(info, edge, arg.type, _ANY_SHAPE)
    for effect in seam.effects:
        signature.outputs[effect].name = effect
    return key


def _shape_of_argument(function: FunctionDef, index: int) -> AttrValue:
    attrs = function.arg_attr[index].attr if index in function.arg_attr else {}
    shapes = attrs["_output_shapes"].list.shape if "_output_shapes" in attrs else []
    return AttrValue(shape=shapes[0]) if shapes else _ANY_SHAPE


def _describe(info: TensorInfo, edge: Edge, dtype: int, shape: AttrValue) -> None:
    info.name, info.dtype = f"{edge.node}:{edge.port}", dtype % REF  # type: ignore[assignment]
    info.tensor_shape.CopyFrom(shape.shape)


def variables_in(meta: MetaGraphDef, *collections: str) -> list[VariableDef]:
    found = (meta.collection_def[key] for key in collections if key in meta.collection_def)
    return [VariableDef.FromString(data) for each in found for data in each.bytes_list.value]


def add_main_op(meta: MetaGraphDef, has_checkpoint: bool) -> None:
    """Loading restores a checkpoint, and leaves tables and all other variables to this op."""
    collections = meta.collection_def
    names = [variable.initializer_name for variable in variables_in(meta, "local_variables")]
    for key in collections.keys() & {"table_initializer", "legacy_init_op", _MAIN_OP}:
        names += collections[key].node_list.value
        del collections[key]
    if not collections:  # A GraphDef has none.
        names += (n.name for n in meta.graph_def.node if n.op.startswith(FILLS_A_TABLE))
    if not has_checkpoint:
        names += _initialisers(meta)
        meta.ClearField("saver_def")  # With that or these, TensorFlow would look for a checkpoint.
        for key in collections.keys() & {"variables", "savers", "saveable_objects"}:
            del collections[key]
    if controls := sorted({f"^{parse_edge(name).node}" for name in names if name}):
        meta.graph_def.node.add(name="xfleet_main_op", op="NoOp", input=controls)
        collections[_MAIN_OP].node_list.value.append("xfleet_main_op")


def _initialisers(meta: MetaGraphDef) -> list[str]:
    nodes = {node.name: node for node in meta.graph_def.node}
    listed = variables_in(meta, "variables", "local_variables")
    known = {parse_edge(each.variable_name).node: each.initializer_name for each in listed}
    found = {
        name: known.get(name, f"{name}/Assign") for name in nodes if nodes[name].op in VARIABLES
    }
    if lacking := [name for name in found if found[name] not in nodes]:
        raise BadInputError(f"the variable {lacking[0]} has no checkpoint and no initialiser")
    return list(found.values())
