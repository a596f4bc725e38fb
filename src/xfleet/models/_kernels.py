"""What `xfleet kernels` writes for one model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xfleet.cost import EstimateOptions, Kernels, kernels_of
from xfleet.graph import Model
from xfleet.models._command import ModelResults
from xfleet.nodes import NODES, file_name, sightings_in
from xfleet.storage import Storage
from xfleet.words import counted


@dataclass(frozen=True, kw_only=True)
class KernelsCommand:
    options: EstimateOptions
    tags: Sequence[str] = ()
    unrecorded: bool = False
    kind: str = "kernels"

    def may_write(self, name: str) -> bool:
        return name in (file_name(device.name, 0) for device in self.options.devices)

    def keeps(self, name: str) -> bool:
        return False

    def __call__(self, model: Model, storage: Storage, path: str) -> ModelResults:
        kernels = kernels_of(model, self.options, self.unrecorded)
        files = {file_name(device, 0): data for device, data in kernels.files.items()}
        rows = [(NODES, NODES.batches([sightings_in(data, name) for name, data in files.items()]))]
        return ModelResults(files, [*kernels.warnings, *self._omissions(kernels)], rows)

    def _omissions(self, kernels: Kernels) -> Iterator[str]:
        if kernels.unknown:
            nodes = counted(kernels.unknown, "node")
            yield f"left out {nodes} with unknown shapes: try --batch_size or --input_shape"
        if ops := ", ".join(sorted(kernels.left_out)):
            nodes = counted(sum(kernels.left_out.values()), "node")
            if self.unrecorded:
                yield f"no record can describe {nodes}, whose inputs are not all numbers: {ops}"
            else:
                yield (
                    f"TensorFlow's writer never records {nodes}, so no replay covers them: {ops}. "
                    "--unrecorded lists the ones with numeric inputs"
                )
