"""The collectives of a module: what each sends, and among which devices."""

from collections.abc import Mapping
from typing import NamedTuple

from xfleet.hlo._groups import Groups, groups_of
from xfleet.hlo._program import Computation, Program
from xfleet.hlo._shapes import first_array, size_in_bytes
from xfleet.protos.hlo_pb2 import HloInstructionProto, HloProto

_KIND_OF_OPCODE = {
    **{each: each for each in ("all-reduce", "all-gather", "reduce-scatter", "all-to-all")},
    "ragged-all-to-all": "all-to-all",
    "collective-broadcast": "broadcast",
    "collective-permute": "permute",
    "send": "send",
    "recv": "recv",
}
_BETWEEN_PAIRS = ("permute", "send", "recv")


class Collective(NamedTuple):
    kind: str
    operand_bytes: int
    groups: Groups | None
    started_by: str | None
    """For the op that waits for an asynchronous collective, the one that began it."""


def describe_collectives(data: bytes) -> Mapping[str, Collective]:
    """By name, for a serialized HloProto. Both halves of an asynchronous one are there."""
    module = HloProto.FromString(data).hlo_module
    program, found = Program(module), {}
    layouts: dict[tuple[int, bytes], Groups] = {}  # A few recur in thousands of ops.
    for computation in program.computations:
        for op in computation.instructions:
            is_done = op.opcode.endswith("-done")
            start = next(iter(computation.operands(op)), op) if is_done else op
            inner, where = _unwrapped(start, computation, program)
            if (kind := _KIND_OF_OPCODE.get(inner.opcode.removesuffix("-start"))) is None:
                continue
            groups = None
            if kind not in _BETWEEN_PAIRS:
                groups = groups_of(inner, kind, module.device_assignment)
            if groups is not None:
                groups = layouts.setdefault((len(groups), groups.tobytes()), groups)
            shapes = [each.shape for each in where.operands(inner)]
            size = sum(map(size_in_bytes, [first_array(inner.shape)] if kind == "recv" else shapes))
            found[op.name] = Collective(kind, size, groups, start.name if is_done else None)
    return found


def _unwrapped(
    op: HloInstructionProto, computation: Computation, program: Program
) -> tuple[HloInstructionProto, Computation]:
    called = program.called_by(op) if op.opcode == "async-start" else None
    return (called.root, called) if called and called.root else (op, computation)
