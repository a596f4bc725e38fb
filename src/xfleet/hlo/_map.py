"""The modules of one or more profiles, by name and by program id."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from xfleet import XfleetError
from xfleet.hlo._analysis import analyse
from xfleet.hlo._layouts import stored_protos
from xfleet.xspace import Profile

_UINT64 = (1 << 64) - 1


class UnknownModuleError(XfleetError, LookupError):
    """No module has that name or program id."""


@dataclass(frozen=True)
class Module:
    """One XLA program."""

    name: str
    """As listed: `name(program_id)`."""
    program_id: int
    sha256: str
    instructions: int
    heap_trace_events: int
    peak_bytes: int
    """In memory space 0, which is HBM on an accelerator."""
    data: bytes = field(repr=False)
    """The serialized HloProto, byte for byte as it came."""
    opcodes: Mapping[str, str] = field(repr=False, compare=False)
    """The opcode of each instruction, by name."""


class HloProtoMap:
    """Holds the first module seen with each program id, and with each listed name."""

    def __init__(self) -> None:
        self._by_id: dict[int, Module] = {}
        self._by_name: dict[str, Module] = {}

    def add(self, program_id: int, data: bytes) -> bool:
        """Adds a serialized HloProto. False if it cannot be parsed, or nothing about it is new."""
        sha256 = hashlib.sha256(data).hexdigest()
        if (found := analyse(sha256, data)) is None:
            return False
        program_id &= _UINT64
        module = Module(
            name=f"{found.module_name}({program_id})",
            program_id=program_id,
            sha256=sha256,
            instructions=found.instructions,
            heap_trace_events=found.heap_trace_events,
            peak_bytes=found.peak_bytes,
            data=data,
            opcodes=found.opcodes,
        )
        self._by_id.setdefault(program_id, module)
        # The name holds the id, so a new id is a new name too.
        return self._by_name.setdefault(module.name, module) is module

    def add_profile(self, profile: Profile) -> None:
        for program_id, data in stored_protos(profile):
            self.add(program_id, data)

    def names(self) -> list[str]:
        """In the order of adding."""
        return list(self._by_name)

    def sorted_names(self) -> list[str]:
        return sorted(self._by_name)

    def names_by_heap_trace_size(self) -> list[str]:
        """The longest heap simulation first, so that trivial programs come last."""
        return sorted(self.sorted_names(), key=lambda name: -self._by_name[name].heap_trace_events)

    def by_name(self, name: str) -> Module:
        if name not in self._by_name:
            raise UnknownModuleError(f"Module name: {name} is not found.")
        return self._by_name[name]

    def by_program_id(self, program_id: int) -> Module:
        if program_id & _UINT64 not in self._by_id:
            raise UnknownModuleError(f"Program id: {program_id} is not found.")
        return self._by_id[program_id & _UINT64]

    def __iter__(self) -> Iterator[Module]:
        return iter(self._by_name.values())

    def __len__(self) -> int:
        return len(self._by_name)
