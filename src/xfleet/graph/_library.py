"""The ops, kernels and functions that a graph can use."""

import gzip
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from importlib import resources

from xfleet import BadInputError
from xfleet.graph._node import Node
from xfleet.protos.graph_pb2 import FunctionDef, GraphDef, KernelDef, KernelList, OpDef, OpList
from xfleet.protos.node_pb2 import AttrValue, NameAttrList, NodeDef
from xfleet.protos.tensor_pb2 import DT_RESOURCE

REF = 100  # What a reference adds to a dtype.
CALLS = ("PartitionedCall", "StatefulPartitionedCall")
VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_MOST_TENSORS = 100_000


def _bundled(name: str) -> bytes:
    return gzip.decompress((resources.files(__package__) / f"tensorflow_{name}.pb.gz").read_bytes())


@cache
def builtin_ops() -> Mapping[str, OpDef]:
    return {op.name: op for op in OpList.FromString(_bundled("ops")).op}


@cache
def builtin_kernels() -> Mapping[str, Sequence[KernelDef]]:
    kernels = defaultdict(list)
    for kernel in KernelList.FromString(_bundled("kernels")).kernel:
        kernels[kernel.op].append(kernel)
    return dict(kernels)


def kernel_for(node: Node, device_type: str) -> KernelDef | None:
    """One for that type of device, else one for any."""
    if node.op not in builtin_kernels():
        return None
    label = node.attr("_kernel").s.decode(errors="replace")
    values = tuple((name, _values(node.attr(name))) for name in _constrained_attrs(node.op))
    return _kernel_for(node.op, device_type, label, values)


@cache
def _constrained_attrs(op: str) -> list[str]:
    return sorted({each.name for kernel in builtin_kernels()[op] for each in kernel.constraint})


@lru_cache(maxsize=1 << 12)
def _kernel_for(
    op: str, device_type: str, label: str, values: tuple[tuple[str, frozenset[object]], ...]
) -> KernelDef | None:
    def accepts(kernel: KernelDef) -> bool:
        return kernel.label == label and all(
            dict(values)[each.name] <= _values(each.allowed_values) for each in kernel.constraint
        )

    for wanted in (device_type, "DEFAULT"):
        if fitting := [k for k in builtin_kernels()[op] if k.device_type == wanted and accepts(k)]:
            return max(fitting, key=lambda kernel: kernel.priority)
    return None


def _values(value: AttrValue) -> frozenset[object]:
    if (kind := value.WhichOneof("value")) in ("type", "s", "i", "b"):
        return frozenset([getattr(value, kind)])
    return frozenset([*value.list.type, *value.list.s, *value.list.i, *value.list.b])


def default_attrs(signature: OpDef) -> dict[str, AttrValue]:
    return {a.name: a.default_value for a in signature.attr if a.HasField("default_value")}


def every_node(graph: GraphDef) -> Iterator[NodeDef]:
    """Those of its functions too."""
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def functions_named_by(attrs: Mapping[str, AttrValue]) -> Iterator[NameAttrList]:
    for value in attrs.values():
        for function in [value.func] if value.HasField("func") else value.list.func:
            yield function
            yield from functions_named_by(function.attr)


def dtypes_of(arg: OpDef.ArgDef, node: Node) -> list[int]:
    """An argument may stand for a list of tensors."""
    for name in (arg.type_attr, arg.type_list_attr, arg.number_attr):
        if name and name not in node.attrs:
            raise BadInputError(f"{node.name} ({node.op}) lacks the attr {name}")
    if arg.type_list_attr:
        return list(node.attrs[arg.type_list_attr].list.type)
    dtype = (node.attrs[arg.type_attr].type if arg.type_attr else arg.type) + REF * arg.is_ref
    size = node.attrs[arg.number_attr].i if arg.number_attr else 1
    if size > _MOST_TENSORS:
        raise BadInputError(f"{node.name} has more than {_MOST_TENSORS:,} tensors in a list")
    return [dtype] * size


class Library:
    def __init__(self, functions: Iterable[FunctionDef] = (), ops: Iterable[OpDef] = ()) -> None:
        self.functions = {function.signature.name: function for function in functions}
        self._ops = {op.name: op for op in ops} | dict(builtin_ops())
        self._ops |= {name: function.signature for name, function in self.functions.items()}
        self._defaults: dict[str, dict[str, AttrValue]] = {}
        self._stateful: dict[str, bool] = {}

    def signature(self, op: str) -> OpDef:
        if op not in self._ops:
            raise BadInputError(
                f"the op {op} is unknown: it is not in TensorFlow 2.22, nor in the model's op list"
            )
        return self._ops[op]

    def function(self, name: str) -> FunctionDef:
        if name not in self.functions:
            raise BadInputError(f"the function {name} is not in the model")
        return self.functions[name]

    def defaults(self, op: str) -> Mapping[str, AttrValue]:
        if op not in self._defaults:
            self._defaults[op] = default_attrs(self.signature(op))
        return self._defaults[op]

    def input_dtypes(self, node: Node) -> list[int]:
        return [t for arg in self.signature(node.op).input_arg for t in dtypes_of(arg, node)]

    def output_dtypes(self, node: Node) -> list[int]:
        return [t for arg in self.signature(node.op).output_arg for t in dtypes_of(arg, node)]

    def callee(self, node: Node) -> tuple[FunctionDef, Mapping[str, AttrValue]] | None:
        """The function that a node calls outright, and the attrs that it is called with."""
        if node.op in CALLS:
            return self.function(node.attr("f").func.name), node.attr("f").func.attr
        return (self.functions[node.op], node.attrs) if node.op in self.functions else None

    def used_by(self, functions: Iterable[FunctionDef]) -> list[FunctionDef]:
        """Those functions, and all that they name however indirectly."""
        found = list(functions)
        seen = {function.signature.name for function in found}
        for function in found:
            names = [named.name for named in functions_named_by(function.attr)]
            for node in function.node_def:
                names += [node.op, *(named.name for named in functions_named_by(node.attr))]
            for name in names:
                if name in self.functions and name not in seen:
                    seen.add(name)
                    found.append(self.functions[name])
        return found

    def is_stateful(self, node: Node) -> bool:
        """Whether running it once more or once less, or at another time, could be noticed."""
        names = [node.op, *(named.name for named in functions_named_by(node.attrs))]
        return (
            any(map(self._has_state, names))
            or node.op.startswith("Placeholder")
            or any(t == DT_RESOURCE or t > REF for t in self.input_dtypes(node))
        )

    def _has_state(self, name: str) -> bool:
        if name not in self._stateful:
            used = self.used_by([self.functions[name]]) if name in self.functions else []
            ops = {name, *(node.op for function in used for node in function.node_def)}
            self._stateful[name] = any(
                op not in self._ops or self._ops[op].is_stateful for op in ops
            )
        return self._stateful[name]
