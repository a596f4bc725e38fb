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
    """One compiled XLA program."""

    name: str
    """The module's name and program id, as `name(program_id)`."""
    program_id: int
    """The id that the profile's events refer to, as an unsigned 64-bit integer."""
    sha256: str
    """The hash of `data`, in hex."""
    instructions: int
    """How many HLO instructions it has."""
    heap_trace_events: int
    """How many events its heap simulation has."""
    peak_bytes: int
    """Peak memory in memory space 0, which is HBM on an accelerator."""
    data: bytes = field(repr=False)
    """The serialized HloProto, unchanged."""
    opcodes: Mapping[str, str] = field(repr=False, compare=False)
    """The opcode of each instruction, by name."""


class HloProtoMap:
    """XLA modules, by name and by program id. If two share a key, the first is kept.

    Iterating yields each `Module` in the order added, and `len` counts them.
    """

    def __init__(self) -> None:
        self._by_id: dict[int, Module] = {}
        self._by_name: dict[str, Module] = {}

    def add(self, program_id: int, data: bytes) -> bool:
        """Adds one module.

        Args:
            program_id: The module's program id, signed or unsigned.
            data: A serialized HloProto.

        Returns:
            False if the data cannot be parsed, or the map already has that name and id.
        """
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
        """Adds every module stored in a profile.

        Args:
            profile: From `read_profile` or `decode_profile`.
        """
        for program_id, data in stored_protos(profile):
            self.add(program_id, data)

    def names(self) -> list[str]:
        """Returns the modules' names, in the order added."""
        return list(self._by_name)

    def sorted_names(self) -> list[str]:
        """Returns the modules' names, sorted."""
        return sorted(self._by_name)

    def names_by_heap_trace_size(self) -> list[str]:
        """Returns the names, longest heap simulation first, so trivial programs come last."""
        return sorted(self.sorted_names(), key=lambda name: -self._by_name[name].heap_trace_events)

    def by_name(self, name: str) -> Module:
        """Looks up a module by name.

        Args:
            name: One of `names()`.

        Returns:
            The module.

        Raises:
            UnknownModuleError: No module has that name.
        """
        if name not in self._by_name:
            raise UnknownModuleError(f"Module name: {name} is not found.")
        return self._by_name[name]

    def by_program_id(self, program_id: int) -> Module:
        """Looks up a module by program id.

        Args:
            program_id: Signed or unsigned.

        Returns:
            The first module that was added with that id.

        Raises:
            UnknownModuleError: No module has that id.
        """
        if program_id & _UINT64 not in self._by_id:
            raise UnknownModuleError(f"Program id: {program_id} is not found.")
        return self._by_id[program_id & _UINT64]

    def __iter__(self) -> Iterator[Module]:
        return iter(self._by_name.values())

    def __len__(self) -> int:
        return len(self._by_name)
