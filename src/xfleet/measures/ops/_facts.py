"""What each op is: where it comes from, and what one execution of it costs."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from xfleet.hlo import (
    HloProtoMap,
    Instruction,
    Operands,
    Origin,
    instructions_of,
    operands_in,
    with_borrowed_sources,
)
from xfleet.measures._intervals import Rows
from xfleet.measures._roofline import math_code
from xfleet.measures.ops._classify import Op, module_of
from xfleet.measures.ops._plane_ops import PlaneOps, rows_of_kinds
from xfleet.measures.runtimes import _names as names
from xfleet.protos.hlo_pb2 import MemoryAccesses
from xfleet.tables import TEXT
from xfleet.xspace import Kind, Kinds, Mask, Times

_UNKNOWN = Instruction(Origin(), None, None, runs_once=False, waits_for=None)


class _Facts(NamedTuple):
    origin: Origin
    operands: Operands
    runs_once: bool
    # Of one execution.
    flops: int | None = None
    bytes_accessed: int | None = None
    hbm_bytes: int | None = None
    scaled_flops: int | None = None

    @property
    def costs(self) -> tuple[int | None, ...]:
        return self.flops, self.bytes_accessed, self.hbm_bytes, self.scaled_flops


class OpFacts(NamedTuple):
    """A column for each fact, with a row for each op that ran. An unknown cost is -1."""

    scope: pa.Array
    source: pa.Array
    source_from: pa.Array
    shapes: pa.Array
    dtype: pa.Array
    family: pa.Array
    math: Times
    """See `math_code`."""
    runs_once: Mask
    # Of one execution.
    flops: Times
    bytes_accessed: Times
    hbm_bytes: Times
    scaled_flops: Times
    """As a TPU states them: those in bfloat16 that would take as long."""


def op_facts(
    plane_ops: PlaneOps, ran: Rows, tally: Times, modules: HloProtoMap
) -> tuple[OpFacts, Times]:
    """What some ops are, and how often each ran. The profile's stats win over the HLO."""
    # An op's costliest kind of event stands for it.
    order = np.argsort(plane_ops.time_of_kind, kind="stable")
    main = np.zeros(len(plane_ops.ops) + 1, np.intp)
    main[plane_ops.op_of_kind[order]] = order
    kinds = plane_ops.plane.kinds
    given = plane_ops.op_table, ran.tobytes(), main[ran].tobytes()
    described = kinds.once(_Described, lambda: _Described(plane_ops, ran, main, modules), given)
    order = plane_ops.in_file_order(plane_ops.op_of_kind, ran) if described.may_borrow else ran[:0]
    facts = kinds.once(OpFacts, lambda: described.facts(order), (described, order.tobytes()))
    if not plane_ops.has_kernels:
        return facts, tally[ran, 0]
    executions = _executions_of_kernels(plane_ops, main, ran[facts.runs_once])
    accessed = np.full(len(executions), -1)
    accessed[ran] = facts.bytes_accessed
    for op, total in _message_bytes(plane_ops).items():
        accessed[op] = each if 0 <= (each := total // max(int(executions[op]), 1)) < 2**63 else -1
    return facts._replace(bytes_accessed=accessed[ran]), executions[ran]


class _Described:
    """All that follows from the kinds of some ops, and so serves every plane that has those."""

    def __init__(self, plane_ops: PlaneOps, ran: Rows, main: Rows, modules: HloProtoMap) -> None:
        self._ops = [plane_ops.ops[op] for op in ran.tolist()]
        kinds = [plane_ops.plane.kinds[kind] for kind in main[ran].tolist()]
        facts = [*map(_facts, self._ops, kinds, map(_Instructions(modules).of, self._ops, kinds))]
        self._origins = [each.origin for each in facts]
        # A TPU's event is named with its line of HLO, which serves where the module is missing.
        self._operands = {
            index: names.HLO_OPERAND.findall(kind.name)[1:]
            for index, kind in enumerate(kinds)
            if names.HLO_ASSIGNMENT in kind.name
        }
        self.may_borrow = any(not self._origins[index].source for index in self._operands)
        costs = [[-1 if n is None or not 0 <= n < 2**63 else n for n in f.costs] for f in facts]
        operands = [each.operands for each in facts]
        math = [
            math_code(each.dtype, kind.name, is_matrix=bool(each.family))
            for each, kind in zip(operands, kinds, strict=True)
        ]
        self._rest = (
            *(pa.array(column, TEXT) for column in zip(*operands, strict=True)),
            np.array(math, np.int64),
            np.array([each.runs_once for each in facts], bool),
            *np.array(costs, np.int64).T,
        )

    def facts(self, order: Rows) -> OpFacts:
        """A copy that feeds several ops borrows the source of the first in that `order`."""
        origins = zip(*self._borrowing(order.tolist()), strict=True)
        return OpFacts._make([*(pa.array(column, TEXT) for column in origins), *self._rest])

    def _borrowing(self, order: Sequence[int]) -> list[Origin]:
        origins = list(self._origins)
        by_module: dict[str | None, dict[str, int]] = defaultdict(dict)
        for index in filter(self._operands.__contains__, order):
            by_module[self._ops[index].module][self._ops[index].name] = index
        for indices in by_module.values():
            own = {name: origins[index] for name, index in indices.items()}
            operands = {name: self._operands[index] for name, index in indices.items()}
            borrowed = with_borrowed_sources(own, operands)
            for name, index in indices.items():
                origins[index] = borrowed[name]
        return origins


def scopes_of(plane_ops: PlaneOps, modules: HloProtoMap) -> list[str | None]:
    """The name that each op has in the framework."""
    kinds = dict(zip(plane_ops.op_of_kind.tolist(), plane_ops.plane.kinds, strict=True))
    described = _Instructions(modules)
    return [
        _stated_scope(op, kinds[index], described.of(op, kinds[index]).origin.scope)
        for index, op in enumerate(plane_ops.ops)
    ]


def kernel_names(kinds: Kinds) -> pa.DictionaryArray:
    return kinds.once(
        kernel_names, lambda: pa.array([kind.name for kind in kinds], TEXT).dictionary_encode()
    )


class _Instructions:
    def __init__(self, modules: HloProtoMap) -> None:
        self._modules = modules
        self._by_kernel_name: dict[str, Mapping[str, Instruction]] = {}

    def of(self, op: Op, kind: Kind) -> Instruction:
        if op.module is None or (module := module_of(kind, self._modules)[1]) is None:
            return _UNKNOWN
        instructions = instructions_of(module.sha256, module.data)
        if op.category != "kernel":
            return instructions.get(op.name.rpartition("::")[2], _UNKNOWN)
        # In a command buffer, a fusion's kernel bears its name, or that of one just like it.
        if module.name not in self._by_kernel_name:
            self._by_kernel_name[module.name] = {
                re.sub(r"\W", "_", name): each._replace(runs_once=False)
                for name, each in instructions.items()
            }
        kernel = op.name.removesuffix(names.AMD_KERNEL_SUFFIX)
        return self._by_kernel_name[module.name].get(kernel, _UNKNOWN)


def _facts(op: Op, kind: Kind, instruction: Instruction) -> _Facts:
    scope, source, lender = instruction.origin
    if stated := _stated_source(op, kind):
        source, lender = stated, None
    origin = Origin(_stated_scope(op, kind, scope), source, lender)
    if names.CONTAINER_OP.match(op.category):  # What it costs is in the ops that it runs.
        return _Facts(origin, Operands(), instruction.runs_once)
    operands = instruction.operands
    if instruction is _UNKNOWN and names.HLO_ASSIGNMENT in kind.name:
        operands = operands_in(kind.name, names.TPU_PRODUCT in op.category)
    scaled, accessed = _count(kind, names.FLOPS), _count(kind, names.BYTES_ACCESSED)
    flops = _count(kind, names.MODEL_FLOPS)  # All that JAX's JSON keeps. 0 means like the other.
    flops = flops if scaled is None else flops or scaled
    is_custom = names.CUSTOM_CATEGORY in op.category
    if flops is None or (not flops and is_custom):  # A TPU gives 0 for "unknown".
        flops = instruction.flops
    if accessed is None or (not accessed and is_custom):
        accessed = instruction.bytes_accessed
    costs = flops, accessed, _hbm_bytes(kind, accessed), scaled or None
    return _Facts(origin, operands, instruction.runs_once, *costs)


def _count(kind: Kind, stat: str) -> int | None:
    value = kind.constants.get(stat)
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**63 else None


def _stated_scope(op: Op, kind: Kind, of_hlo: str | None) -> str | None:
    if op.module is None and names.TF_OP.fullmatch(f"{op.name}:{op.category}"):
        return None if op.category == names.TF_DATA_CATEGORY else op.name
    return names.stated_scope(kind, of_hlo)


def _stated_source(op: Op, kind: Kind) -> str | None:
    if op.category == "python":
        frame = names.PYTHON_FRAME.fullmatch(kind.name)
        return f"{frame[1]}.py:{frame[2]}" if frame else None
    return names.stated_source(kind)


def _hbm_bytes(kind: Kind, accessed: int | None) -> int | None:
    breakdown = kind.constants.get(names.MEMORY_ACCESSES)
    if not breakdown or not isinstance(breakdown, bytes):
        return accessed
    try:
        accesses = MemoryAccesses.FromString(breakdown).accesses
    except DecodeError:
        return accessed
    return sum(access.bytes for access in accesses if access.memory_space == names.HBM_SPACE)


def _message_bytes(gpu: PlaneOps) -> Counter[int]:
    """What each of PyTorch's collectives read and wrote, over all its calls."""
    plane, totals = gpu.plane, Counter[int]()
    if names.ELEMENTS_IN not in plane.stat_names.values():
        return totals
    for index, kind in enumerate(plane.kinds):
        size = names.PYTORCH_TYPE_BYTES.get(str(kind.label(names.PYTORCH_DTYPE)))
        if size and names.ELEMENTS_IN in kind.signature.stats and gpu.op_of_kind[index] >= 0:
            rows = rows_of_kinds(plane, np.arange(len(plane.kinds)) == index, gpu.lines)
            if not len(rows):
                continue
            for stat in (names.ELEMENTS_IN, names.ELEMENTS_OUT):
                elements = plane.integers(stat, rows, 0).tolist()
                totals[int(gpu.op_of_kind[index])] += size * sum(elements)
    return totals


def _executions_of_kernels(gpu: PlaneOps, main: Rows, run_once: Rows) -> Times:
    """An op may launch several kernels, so count only its costliest.

    It may even launch that one several times. But outside a loop it runs as often as its module.
    """
    plane, counts = gpu.plane, np.zeros(len(gpu.ops), np.int64)
    events = np.bincount(plane.kind[gpu.op_rows(np.ones(len(gpu.ops), bool))])
    ran, name = np.flatnonzero(events), kernel_names(plane.kinds).indices.to_numpy()
    op = gpu.op_of_kind[ran]
    np.add.at(counts, op, events[ran] * (name[ran] == name[main[op]]))
    by_module: dict[str | None, list[int]] = defaultdict(list)
    for index in run_once.tolist():
        by_module[gpu.ops[index].module].append(index)
    for ops in by_module.values():
        ((usual, agreeing),) = Counter(counts[ops].tolist()).most_common(1)
        if agreeing > len(ops) / 2:
            counts[ops] = np.where(counts[ops] >= 2 * usual, usual, counts[ops])
    return counts
