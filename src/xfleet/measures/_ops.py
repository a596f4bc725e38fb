"""The ops that a plane's kinds of event stand for. Planes with the same kinds share them."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from xfleet.hlo import HloProtoMap
from xfleet.measures import _classify
from xfleet.measures._classify import Op, Role
from xfleet.measures._sweep import SpanType
from xfleet.tables import TEXT
from xfleet.xspace import Kind, Kinds, Mask

OTHER_OPS = Op(None, "(other ops)", "other", Role.COMPUTE)
_ROLE_NUMBERS = {role: number for number, role in enumerate(Role)}


class Setting(NamedTuple):
    """What the kinds alone do not say."""

    is_device: bool
    has_kernels: bool
    on_traceme: Collection[int]
    """The kinds on a TPU's line of that name, whose only op is the barrier."""
    in_tf_data: Collection[int]


class Ops:
    def __init__(self, kinds: Kinds, modules: HloProtoMap, setting: Setting) -> None:
        found = [_op_of(kind, modules, setting) for kind in kinds]
        for kind in setting.on_traceme:
            if kinds[kind].name != _classify.BARRIER:
                found[kind] = None, SpanType.MARKER
        for kind in setting.in_tf_data:
            if (op := found[kind][0]) and op.role == Role.COMPUTE and op.module is None:
                found[kind] = op._replace(role=Role.HOST), found[kind][1]
        distinct = sorted({op for op, _ in found if op}, key=_standing)
        ops = {op[:2]: op for op in distinct}
        self._ops = sorted(ops.values(), key=lambda op: (op.module or "", op.name))
        index = {op[:2]: number for number, op in enumerate(self._ops)}
        self._roles = np.array([_ROLE_NUMBERS[op.role] for op in self._ops], np.uint8)

        self.of_kind = np.array([index[op[:2]] if op else -1 for op, _ in found], np.int32)
        self.is_aggregate = np.array([k.signature.occurrences is not None for k in kinds], bool)
        self.span_types = np.array([span_type for _, span_type in found], np.uint8)
        self.span_types[self.is_aggregate] = SpanType.MARKER

    def __len__(self) -> int:
        return len(self._ops)

    def __iter__(self) -> Iterator[Op]:
        return iter(self._ops)

    def __getitem__(self, index: int) -> Op:
        return self._ops[index]

    def with_role(self, *roles: Role) -> Mask:
        chosen: Mask = np.array([role in roles for role in Role])[self._roles]
        return chosen

    @cached_property
    def columns(self) -> dict[str, pa.DictionaryArray]:
        """The fields of the ops, and then those of `OTHER_OPS`."""
        values = (pa.array(each, TEXT) for each in zip(*self._ops, OTHER_OPS, strict=True))
        return {n: v.dictionary_encode() for n, v in zip(Op._fields, values, strict=True)}


def ops_of(kinds: Kinds, modules: HloProtoMap, setting: Setting) -> Ops:
    given = setting, [(module.program_id, module.sha256) for module in modules]
    return kinds.once(Ops, lambda: Ops(kinds, modules, setting), given)


def _op_of(kind: Kind, modules: HloProtoMap, setting: Setting) -> tuple[Op | None, SpanType]:
    if not setting.is_device:
        return _classify.host_op(kind, modules)
    if "counter_value" in kind.signature.stats:
        return None, SpanType.MARKER
    find = _classify.kernel_op if setting.has_kernels else _classify.device_op
    return find(kind, modules), SpanType.OP


def _standing(op: Op) -> tuple[bool, bool, str, str]:
    """An op may run copies and other kernels beside its main one. The highest stands for it."""
    return op.role == Role.COLLECTIVE, op.role != Role.TRANSFER, op.category, op.role
