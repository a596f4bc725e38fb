"""Which records stand for one kernel, and which stand for none."""

from xfleet.graph._library import builtin_ops, default_attrs
from xfleet.nodes import canonical_attrs, hash_node, recorded_inputs
from xfleet.protos.node_pb2 import NodeDef

# These hand a tensor or a variable on, and compute nothing. A model has one for each weight.
PLUMBING = frozenset(
    """_Arg _Retval _DeviceArg _DeviceRetval _Recv _HostRecv NoOp Placeholder VarHandleOp
    _VarHandlesOp Variable VariableV2""".split()
)


def kernel_key(record: bytes) -> str:
    """Ignores the runtime's notes, and attrs at their default, since each version adds some."""
    node = NodeDef.FromString(record)
    for name in list(node.attr):
        if name.startswith("_") and not name.startswith(("_input_", "_kernel")):
            del node.attr[name]
    if shapes := recorded_inputs(node)[1]:
        del node.attr["_input_shapes"].list.shape[: -len(shapes)]
    defaults = default_attrs(builtin_ops()[node.op]) if node.op in builtin_ops() else {}
    for name in defaults.keys() & node.attr.keys():
        if canonical_attrs({name: node.attr[name]}) == canonical_attrs({name: defaults[name]}):
            del node.attr[name]
    return hash_node(node)
