"""Which op each kind of event is, if it is one. Planes with the same kinds share the answer."""

from collections import Counter
from collections.abc import Collection
from enum import StrEnum
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from xfleet.hlo import HloProtoMap, Module, UnknownModuleError, instructions_of
from xfleet.measures._intervals import Intervals
from xfleet.measures._sweep import SpanType
from xfleet.measures.runtimes import _names as names
from xfleet.tables import TEXT
from xfleet.xspace import Kind, Kinds, Mask, Plane


class Role(StrEnum):
    COMPUTE = "compute"
    COLLECTIVE = "collective"
    TRANSFER = "transfer"  # A copy, or the wait for one.
    HOST = "host"  # Holds a step up only while no op is running.
    WAIT = "wait"  # Contains other work, or waits for it.


# Each instant belongs to the first of these that is running.
BUSY_ROLES = (Role.COMPUTE, Role.COLLECTIVE, Role.TRANSFER)


class Op(NamedTuple):
    module: str | None
    name: str
    category: str
    role: Role


def _kernel_op(kind: Kind, modules: HloProtoMap) -> Op:
    hlo_op = str(kind.label(names.HLO_OP) or "")
    is_copy = names.COPY_DETAILS in kind.signature.stats or names.COPY_KERNEL.match(kind.name)
    tf_op = str(kind.label(names.TF_OP_STAT) or kind.label(names.OLDER_TF_OP_STAT) or "")
    cpu_op = str(kind.label(names.PYTORCH_LAUNCHER) or "")
    is_collective = bool(
        names.is_collective_kernel(kind.name) or names.COLLECTIVE_CALL.match(cpu_op)
    )
    # Inside a command buffer, only the kernel's name says what runs.
    if hlo_op and not hlo_op.startswith(names.COMMAND_BUFFER):
        op = _hlo_op(kind, hlo_op, modules)
    elif found := names.TF_OP.fullmatch(tf_op):
        op = Op(None, found[1], found[2], _role(found[2]))
    elif cpu_op and not is_collective:
        op = Op(None, cpu_op, names.PYTORCH_OP, Role.COMPUTE)
    else:
        category = "memcpy" if is_copy else "kernel"
        op = Op(module_of(kind, modules)[0], kind.name, category, _role(kind.name))
    if is_collective:
        return op._replace(role=Role.COLLECTIVE)
    return op._replace(role=Role.TRANSFER) if is_copy and op.role == Role.COMPUTE else op


def _host_op(kind: Kind, modules: HloProtoMap, drives_devices: bool) -> tuple[Op | None, SpanType]:
    name = kind.name
    if names.is_launch(kind):
        return None, SpanType.RUNTIME
    if names.is_serving_mark(kind):
        return None, SpanType.MARKER
    if (category := kind.constants.get(names.PYTORCH_CATEGORY)) and not names.is_marker(kind):
        return _pytorch_op(name, str(category), drives_devices)
    if (hlo_op := kind.label(names.HLO_OP)) and not name.startswith(names.OP_END):
        op = _hlo_op(kind, str(hlo_op), modules)
        is_container = names.CONTAINER_OP.match(op.category)
        return op._replace(role=Role.WAIT) if is_container else op, SpanType.OP
    if found := names.TF_OP.fullmatch(name):
        role = Role.WAIT if names.WAITING_TF_OP.fullmatch(found[2]) else _role(found[2])
        return Op(None, found[1], found[2], role), SpanType.OP
    if name.startswith(names.TF_ITERATOR):
        return Op(None, name, names.TF_DATA_CATEGORY, Role.HOST), SpanType.OP
    if names.is_marker(kind):
        return None, SpanType.MARKER
    if names.COMPILING_SPAN.fullmatch(name):
        return Op(None, name, "compile", Role.HOST), SpanType.RUNTIME
    role = Role.WAIT if names.WAITING_WORD.search(name) else Role.HOST
    if role == Role.HOST and names.PYTHON_BUILTIN.match(name):  # Its caller says more than `sum`.
        return None, SpanType.PYTHON
    if name.startswith(names.PYTHON_CALL):
        return Op(None, name[1:], "python", role), SpanType.PYTHON
    if names.RUNTIME_SPAN.search(name) or names.TF_FUNCTION_CALL in kind.signature.stats:
        return None, SpanType.RUNTIME
    return Op(None, name, "annotation", role), SpanType.ANNOTATION


def _pytorch_op(name: str, category: str, drives_devices: bool) -> tuple[Op | None, SpanType]:
    """Unlike an XSpace, its trace says what each event is."""
    role = Role.WAIT if names.WAITING_WORD.search(name) else Role.HOST
    if name.startswith(names.GLOO_SPAN):  # Gloo runs on the CPU. NCCL's span only launches.
        return Op(None, name, "collective", Role.COLLECTIVE), SpanType.OP
    if names.COMPILING_SPAN.fullmatch(name):
        return Op(None, name, "compile", Role.HOST), SpanType.RUNTIME
    if names.DATA_LOADER.match(name) or names.OPTIMIZER_STEP.match(name):
        category = names.PYTORCH_ANNOTATION  # Older traces call these ops.
    if category == names.PYTORCH_OP:
        role = Role.HOST if drives_devices else Role.COMPUTE
        return Op(
            None, name, category, Role.WAIT if names.FETCHING_OP.match(name) else role
        ), SpanType.OP
    if category == names.PYTORCH_CALL:
        is_builtin = names.PYTORCH_BUILTIN.match(name)
        return None if is_builtin else Op(None, name, "python", role), SpanType.PYTHON
    if category == names.PYTORCH_ANNOTATION and not name.startswith(names.NCCL_SPAN):
        return Op(None, name, "annotation", role), SpanType.ANNOTATION
    return None, SpanType.RUNTIME


def module_of(kind: Kind, modules: HloProtoMap) -> tuple[str | None, Module | None]:
    """The listed name of an op's module, and the module if the profile has it."""
    name, program_id = kind.label(names.HLO_MODULE), kind.label(names.PROGRAM_ID)
    if not isinstance(program_id, int):
        return None if name is None else str(name), None
    try:
        module = modules.by_program_id(program_id)
    except UnknownModuleError:
        return f"{name or ''!s}({program_id % (1 << 64)})", None
    return module.name, module


def _hlo_op(kind: Kind, name: str, modules: HloProtoMap) -> Op:
    module_name, module = module_of(kind, modules)
    # JAX names an instruction after its own primitive, so the module knows better.
    opcode = module.opcodes.get(name) if module else None
    category = str(kind.label(names.HLO_CATEGORY) or opcode or names.family(name))
    clues = [category, name]
    if module and opcode and opcode.startswith(names.ASYNC_OPCODES):
        instruction = instructions_of(module.sha256, module.data).get(name)
        clues += filter(None, [instruction and instruction.waits_for])
    role = Role.WAIT if category == names.MEGACORE_FUSION else _role(*clues)
    return Op(module_name, name, category, role)


@lru_cache(1 << 14)
def _role(*clues: str) -> Role:
    for pattern, role in [
        (names.HOST_TRANSFER, Role.TRANSFER),
        (names.COLLECTIVE_OP, Role.COLLECTIVE),
        (names.ASYNC_COPY, Role.TRANSFER),
    ]:
        if any(map(pattern.match, clues)):
            return role
    return Role.COMPUTE


OTHER_OPS = Op(None, "(other ops)", "other", Role.COMPUTE)
_ROLE_NUMBERS = {role: number for number, role in enumerate(Role)}


class Setting(NamedTuple):
    """What the kinds alone do not say."""

    is_device: bool
    has_kernels: bool
    drives_devices: bool
    """For a host: whether devices do the computing, so that PyTorch's ops only launch it."""
    on_traceme: Collection[int]
    """The kinds on a TPU's TraceMe line, whose only op is the barrier."""
    for_input: Collection[int]


class OpTable:
    """The distinct ops among some kinds of event, and the op of each kind, or -1."""

    def __init__(self, kinds: Kinds, modules: HloProtoMap, setting: Setting) -> None:
        found = [_op_of(kind, modules, setting) for kind in kinds]
        for kind in setting.on_traceme:
            if kinds[kind].name != names.BARRIER:
                found[kind] = None, SpanType.MARKER
        for kind in setting.for_input:
            if (op := found[kind][0]) and op.role == Role.COMPUTE and op.module is None:
                found[kind] = op._replace(role=Role.HOST), found[kind][1]
        distinct = sorted({op for op, _ in found if op}, key=_precedence)
        ops = {op[:2]: op for op in distinct}
        self.ops = sorted(ops.values(), key=lambda op: (op.module or "", op.name))
        index = {op[:2]: number for number, op in enumerate(self.ops)}
        self._roles = np.array([_ROLE_NUMBERS[op.role] for op in self.ops], np.uint8)

        self.of_kind = np.array([index[op[:2]] if op else -1 for op, _ in found], np.int32)
        self.is_aggregate = np.array([k.signature.occurrences is not None for k in kinds], bool)
        self.span_types = np.array([span_type for _, span_type in found], np.uint8)
        self.span_types[self.is_aggregate] = SpanType.MARKER

    def with_role(self, *roles: Role) -> Mask:
        chosen: Mask = np.array([role in roles for role in _ROLE_NUMBERS]).take(self._roles)
        return chosen

    @cached_property
    def by_module(self) -> dict[str, slice]:
        """The ops of each, which follow one another."""
        sizes = Counter(op.module or "" for op in self.ops)
        ends = zip(sizes.items(), accumulate(sizes.values()), strict=True)
        return {module: slice(end - size, end) for (module, size), end in ends if module}

    @cached_property
    def columns(self) -> dict[str, pa.DictionaryArray]:
        """The fields of the ops, and then those of `OTHER_OPS`."""
        values = (pa.array(each, TEXT) for each in zip(*self.ops, OTHER_OPS, strict=True))
        return {n: v.dictionary_encode() for n, v in zip(Op._fields, values, strict=True)}


def _op_of(kind: Kind, modules: HloProtoMap, setting: Setting) -> tuple[Op | None, SpanType]:
    if not setting.is_device:
        return _host_op(kind, modules, setting.drives_devices)
    if names.COUNTER_VALUE in kind.signature.stats:
        return None, SpanType.MARKER
    if setting.has_kernels:
        return _kernel_op(kind, modules), SpanType.OP
    return _hlo_op(kind, names.hlo_op_name(kind), modules), SpanType.OP


def plain_host_op(kind: Kind) -> tuple[str, Role, SpanType] | None:
    """What it is, if it is one of PyTorch's ops or an annotation: those go by their names alone."""
    op, span_type = _host_op(kind, HloProtoMap(), drives_devices=False)
    if op and op.name == kind.name and op.category in (names.PYTORCH_OP, "annotation"):
        return op.category, op.role, span_type
    return None


def _precedence(op: Op) -> tuple[bool, bool, str, str]:
    """An op may run copies and other kernels beside its main one. The highest represents it."""
    return op.role == Role.COLLECTIVE, op.role != Role.TRANSFER, op.category, op.role


def kinds_for_input(host: Plane) -> Mask:
    """The ops that prepare input, which look just like those of the model.

    They run mostly in a DataLoader, or in tf.data: on its threads, in an iterator, or for one of
    its functions.
    """
    titles = [kind.name for kind in host.kinds]
    is_iterator = np.array([bool(names.ITERATOR.match(name)) for name in titles], bool)
    if not is_iterator.any():
        return is_iterator
    is_call = np.array([name.startswith(names.TF_DATA_FUNCTION) for name in titles])
    is_executor = np.array([name == names.TF_EXECUTOR for name in titles])
    calls = host.integers(names.TF_RUN_ID, np.flatnonzero(is_call[host.kind]), -1)

    inside = np.zeros(len(titles), np.int64)
    for line in host.lines:
        start, kind = host.start_ps[line.rows], host.kind[line.rows]
        if not line.name.startswith(names.TF_DATA_THREAD):
            is_input = is_iterator[kind]
            executors = np.flatnonzero(is_executor[kind])
            ids = host.integers(names.TF_RUN_ID, executors + line.rows.start, -2)
            is_input[executors] = np.isin(ids, calls)
            spans = Intervals.of(start[is_input], (start + host.duration_ps[line.rows])[is_input])
            kind = kind[spans.within(start, start + 1) > 0]
        inside += np.bincount(kind, minlength=len(titles))
    is_mostly: Mask = 2 * inside > np.bincount(host.kind, minlength=len(titles))
    return is_mostly
