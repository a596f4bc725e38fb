"""What `xfleet kernels` writes for one model."""

from dataclasses import dataclass

from xfleet._ingest.models import Made
from xfleet._store.storage import Storage
from xfleet.cost import EstimateOptions, record_kernels
from xfleet.graph import Model
from xfleet.nodes._distinct import node_columns
from xfleet.nodes._writer import file_name


@dataclass(frozen=True)
class KernelsStep:
    options: EstimateOptions
    kind: str = "kernels"

    def owns(self, name: str) -> bool:
        return name.startswith("node_defs_")

    def __call__(self, model: Model, storage: Storage) -> Made:
        records, unknown = record_kernels(model, self.options)
        files = {file_name(device, 0): data for device, data in records.items()}
        rows = [("nodes", node_columns(data, name)[0]) for name, data in files.items()]
        warning = (
            f"{unknown:,} nodes are left out for unknown shapes: try --batch_size or --input_shape"
        )
        return Made(files, [warning] if unknown else [], rows)
