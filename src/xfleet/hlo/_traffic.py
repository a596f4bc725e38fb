"""The bytes that one execution of an instruction reads and writes."""

from collections import defaultdict

from xfleet.hlo._program import Computation, Program
from xfleet.hlo._shapes import first_array, size_in_bytes
from xfleet.protos.hlo_pb2 import HloInstructionProto

_RUN_OTHERS = frozenset(["while", "call", "conditional", "async-start", "async-done"])
_SLICES = frozenset(["slice", "dynamic-slice", "gather"])
_UPDATE = "dynamic-update-slice"

Users = dict[int, list[HloInstructionProto]]


def bytes_of(op: HloInstructionProto, computation: Computation, program: Program) -> int | None:
    """Its operands and its result, but of a slice or an update only the part that is touched."""
    if op.opcode in _RUN_OTHERS or op.opcode.endswith(("-start", "-done")):
        return None
    if op.opcode == "fusion" and (fused := program.called_by(op)):
        return _read_by(fused) + _written_by(fused.root, fused)
    inputs = [size_in_bytes(operand.shape) for operand in computation.operands(op)]
    result = size_in_bytes(first_array(op.shape) if _has_scratch(op) else op.shape)
    if op.opcode in _SLICES:
        return 2 * result + sum(inputs[1:])
    if op.opcode == _UPDATE:
        return sum(inputs[1:2]) + sum(inputs[1:])
    return sum(inputs) + result


def _has_scratch(op: HloInstructionProto) -> bool:
    return op.custom_call_target.startswith((b"__cublas$", b"__cudnn$conv"))


def _read_by(fused: Computation) -> int:
    users: Users = defaultdict(list)
    for instruction in fused.instructions:
        for key in set(instruction.operand_ids):
            users[key].append(instruction)
    return sum(_read_of(each, users) for each in fused.instructions if each.opcode == "parameter")


def _read_of(parameter: HloInstructionProto, users: Users) -> int:
    whole, touched, views = size_in_bytes(parameter.shape), 0, [parameter]
    seen = {parameter.id}
    for view in views:
        for user in users[view.id]:
            is_first = user.operand_ids[0] == view.id
            if user.opcode == "bitcast":
                views += [user] * (user.id not in seen)
                seen.add(user.id)
            elif user.opcode in _SLICES and is_first:
                touched += size_in_bytes(user.shape)
            elif not (user.opcode == _UPDATE and is_first):  # Which is updated in place.
                return whole
    return min(touched, whole) if users[parameter.id] else whole


def _written_by(root: HloInstructionProto | None, fused: Computation) -> int:
    if root is None:
        return 0
    written = 0
    for result in fused.operands(root) if root.opcode == "tuple" else [root]:
        inner = next(iter(fused.operands(result)), result) if result.opcode == "bitcast" else result
        update = fused.operands(inner)[1:2] if inner.opcode == _UPDATE else []
        written += size_in_bytes((update[0] if update else result).shape)
    return written
