"""A parsed module, with its references resolved."""

from functools import cached_property

from xfleet.protos.hlo_pb2 import HloComputationProto, HloInstructionProto, HloModuleProto


class Computation:
    def __init__(self, proto: HloComputationProto) -> None:
        self.id = proto.id
        self.instructions = list(proto.instructions)
        self._root_id = proto.root_id

    @cached_property
    def _by_id(self) -> dict[int, HloInstructionProto]:
        return {instruction.id: instruction for instruction in self.instructions}

    @property
    def root(self) -> HloInstructionProto | None:
        return self._by_id.get(self._root_id)

    def operands(self, instruction: HloInstructionProto) -> list[HloInstructionProto]:
        return [self._by_id[key] for key in instruction.operand_ids if key in self._by_id]


class Program:
    def __init__(self, module: HloModuleProto) -> None:
        self.entry_id = module.entry_computation_id
        self.frames = module.stack_frame_index
        self.computations = [Computation(each) for each in module.computations]
        self._by_id = {computation.id: computation for computation in self.computations}

    def called_by(self, instruction: HloInstructionProto) -> Computation | None:
        """The first computation that it calls."""
        ids = instruction.called_computation_ids
        return self._by_id.get(ids[0]) if ids else None

    def unfused(self) -> list[Computation]:
        """The computations whose instructions may each have an event in a profile."""
        fused = {
            key
            for computation in self.computations
            for instruction in computation.instructions
            if instruction.opcode == "fusion"
            for key in instruction.called_computation_ids
        }
        return [computation for computation in self.computations if computation.id not in fused]
