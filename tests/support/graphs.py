"""Builds small functions and graphs from a few words."""

from xfleet.graph import TransformOptions, read_model, transform_model
from xfleet.protos.graph_pb2 import FunctionDef, FunctionDefLibrary, GraphDef
from xfleet.protos.node_pb2 import NodeDef
from xfleet.protos.tensor_pb2 import DT_FLOAT

FLOAT = {"type": DT_FLOAT}
EXP_TO_SIN = """
from xfleet.graph import register_pass

@register_pass
def spoil(graph):
    for node in graph.nodes.values():
        node.op = "Sin" if node.op == "Exp" else node.op
"""


def node(name, op, *inputs, device="", **attrs):
    return NodeDef(name=name, op=op, input=inputs, device=device, attr={"T": FLOAT, **attrs})


def shape(*sizes):
    return {"dim": [{"size": size} for size in sizes]}


def placeholder(name, *sizes, device=""):
    return node(name, "Placeholder", dtype=FLOAT, shape={"shape": shape(*sizes)}, device=device)


def call(name, function, source, **attrs):
    floats = {"list": {"type": [DT_FLOAT]}}
    return node(
        name,
        "PartitionedCall",
        source,
        f={"func": {"name": function}},
        Tin=floats,
        Tout=floats,
        **attrs,
    )


def function(name, result, *nodes, **fields):
    """Of one float, `x`."""
    signature = {
        "name": name,
        "input_arg": [{"name": "x", **FLOAT}],
        "output_arg": [{"name": "y", **FLOAT}],
    }
    return FunctionDef(signature=signature, node_def=nodes, ret={"y": result}, **fields)


def graph(*nodes):
    return GraphDef(node=nodes).SerializeToString()


def transformed(*functions, **options):
    """The nodes of the first function by name, and the whole library."""
    model = read_model(FunctionDefLibrary(function=functions).SerializeToString())
    result = transform_model(
        model, TransformOptions(functions=[functions[0].signature.name], **options)
    )
    library = FunctionDefLibrary.FromString(result.library)
    return {each.name: each for each in library.function[0].node_def}, library, result
