"""Where in the user's program an op comes from."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xfleet.hlo._program import Program
from xfleet.protos.hlo_pb2 import HloInstructionProto, OpMetadata

_COPY = re.compile(r"(wrapped_)?(copy|slice|dynamic-(update-)?slice)-(start|done)|(wrapped_)?copy")
_FARTHEST_LENDER = 6
_MOST_NEIGHBOURS = 64


class Origin(NamedTuple):
    scope: str | None = None
    source: str | None = None
    """As `file:line`."""
    borrowed_from: str | None = None
    """The op whose source this is, if it is not its own."""


def origin_of(op: HloInstructionProto, program: Program) -> Origin:
    """A fusion that says nothing itself has the origin of its product, else of its last op."""
    own = _stated(op.metadata, program)
    if own.source or op.opcode != "fusion" or not (fused := program.called_by(op)):
        return own
    inside = [each for each in reversed(fused.instructions) if each.opcode != "parameter"]
    inside.sort(key=lambda each: each.opcode not in ("dot", "convolution"))
    for instruction in inside:
        stated = _stated(instruction.metadata, program)
        own = Origin(own.scope or stated.scope, stated.source)
        if own.source:
            break
    return own


def with_borrowed_sources(
    origins: Mapping[str, Origin], operands: Mapping[str, Sequence[str]]
) -> dict[str, Origin]:
    """Gives each copy that the compiler added the origin of the op that it feeds, or follows."""
    users: dict[str, list[str]] = defaultdict(list)
    for name, inputs in operands.items():
        for operand in inputs:
            users[operand].append(name)

    def nearest(name: str, edges: Mapping[str, Sequence[str]]) -> tuple[int, str] | None:
        frontier = [name]
        for distance in range(_FARTHEST_LENDER):
            frontier = [n for each in frontier for n in edges.get(each, ())][:_MOST_NEIGHBOURS]
            for other in frontier:
                if origins.get(other, Origin()).source:
                    return distance, other
        return None

    found = dict(origins)
    for name, origin in origins.items():
        if not origin.source and _COPY.match(name):
            lenders = filter(None, [nearest(name, users), nearest(name, operands)])
            if lender := min(lenders, key=lambda each: each[0], default=None):
                scope, source, _ = origins[lender[1]]
                found[name] = Origin(origin.scope or scope, source, lender[1])
    return found


def _stated(metadata: OpMetadata, program: Program) -> Origin:
    file, line, index = metadata.source_file, metadata.source_line, program.frames
    if not file and 0 < metadata.stack_frame_id <= len(index.frames):
        location_id = index.frames[metadata.stack_frame_id - 1].location_id
        if 0 < location_id <= len(index.locations):
            location = index.locations[location_id - 1]
            if 0 < location.file_name_id <= len(index.file_names):
                file, line = index.file_names[location.file_name_id - 1], location.line
    return Origin(
        metadata.op_name.decode(errors="replace") or None,
        f"{file.decode(errors='replace')}:{line}" if file else None,
    )
