"""What the profile says of a collective: its kind, its size and its group."""

import re
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from xfleet.hlo import Collective, HloProtoMap, collectives_of
from xfleet.measures import _names as names
from xfleet.measures._classify import Op, module_of
from xfleet.measures._plane_ops import PlaneOps
from xfleet.measures._stamps import Rows
from xfleet.protos.hlo_pb2 import CoreDetails
from xfleet.xspace import Kind, Times

_FIRST_OPERAND = re.compile(r" = .*?%([\w.-]+)")


class CollectiveFacts(NamedTuple):
    """Of one kind of event. Sizes are 0 where they are not known."""

    kind: str
    group_name: str | None  # The same on all its members, if the profile says who they are.
    group_size: int
    operand_bytes: int | Times  # PyTorch's differ from one event to the next.
    started_by: str | None
    members_here: int = 1  # A host's CPU may stand for several devices.

    @property
    def message_bytes(self) -> int | Times:
        """As NCCL counts them: for a reduce-scatter, what each member is left with."""
        if self.kind != "reduce-scatter":
            return self.operand_bytes
        return self.operand_bytes // self.group_size if self.group_size else 0


def collective_facts(
    plane_ops: PlaneOps, rows: Rows, modules: HloProtoMap, chips: int
) -> CollectiveFacts:
    """`rows` are events of one kind, on one of a host's `chips`."""
    plane = plane_ops.plane
    kind, op = plane.kinds[index := plane.kind[rows[0]]], plane_ops.ops[plane_ops.op_of_kind[index]]
    module = module_of(kind, modules)[1] if op.module else None
    if module and (found := collectives_of(module.sha256, module.data).get(op.name)):
        size = 0 if found.groups is None else found.groups.shape[1]
        group = _group_name(plane_ops, rows, found, chips)
        operand_bytes = found.operand_bytes if 0 < found.operand_bytes < 2**63 else 0
        here = 1 if plane_ops.is_device else len(np.unique(plane.integers("device_ordinal", rows)))
        return CollectiveFacts(found.kind, group, size, operand_bytes, found.started_by, here)
    ranks = kind.label("Process Group Ranks")
    element_bytes = names.PYTORCH_TYPE_BYTES.get(str(kind.label("dtype")), 0)
    return CollectiveFacts(
        _kind_called(str(kind.label("Collective name") or ""), op.category, op.name, kind.name),
        str(ranks) if ranks and ranks != "[]" else None,
        max(int(plane.integers("Group size", rows[:1], 0)[0]), 0),
        plane.integers("In msg nelems", rows, 0) * element_bytes,
        _started_by(op, kind),
    )


def _kind_called(*clues: str) -> str:
    kinds = names.COLLECTIVE_KINDS.items()
    return next((kind for clue in clues for kind, name in kinds if name.search(clue)), "other")


def _started_by(op: Op, kind: Kind) -> str | None:
    if "-done" not in op.name:
        return None
    operand = _FIRST_OPERAND.search(kind.name)  # A TPU's event is named with its line of HLO.
    return operand[1] if operand else op.name.replace("-done", "-start")


def _group_name(plane_ops: PlaneOps, rows: Rows, found: Collective, chips: int) -> str | None:
    if found.groups is None:
        return None
    if len(found.groups) == 1:
        return str(found.groups.min())
    device = _global_id(plane_ops, rows, is_whole_job=found.groups.size == chips)
    group = np.flatnonzero((found.groups == device).any(axis=1))
    return str(found.groups[group[0]].min()) if len(group) else None


def _global_id(plane_ops: PlaneOps, rows: Rows, *, is_whole_job: bool) -> int | None:
    """A GPU knows only its number on its host."""
    plane = plane_ops.plane
    if not plane_ops.is_device:
        ordinals = np.unique(plane.integers("device_ordinal", rows))
        return int(ordinals[0]) if len(ordinals) == 1 else None
    if isinstance(details := plane.stats.get("core_details"), bytes):
        try:
            return CoreDetails.FromString(details).global_core_id
        except DecodeError:
            return None
    number = re.search(r":(\d{1,9})$", plane.name)
    return int(number[1]) if number and is_whole_job else None
