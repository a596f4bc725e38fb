"""What `xfleet transform` writes for one model."""

from dataclasses import dataclass

from google.protobuf import text_format

from xfleet._ingest.models import Made
from xfleet._ingest.naming import safe_name
from xfleet._store.storage import Storage
from xfleet.graph import Graph, Model, Transformed, TransformOptions, transform_model
from xfleet.graph._exporting import as_graphviz, export_graph

SUMMARY = "transform.txt"
_STAGES = ["imported", "pinned", "passes", "inlined", "placed", "optimized"]


@dataclass(frozen=True)
class TransformStep:
    options: TransformOptions
    dump_graphs: bool = False
    kind: str = "transform"

    def owns(self, name: str) -> bool:
        return name in ("library.pb", SUMMARY) or name.startswith("graphs/")

    def __call__(self, model: Model, storage: Storage) -> Made:
        files = {}

        def dump(function: str, stage: str, graph: Graph) -> None:
            stem = (
                f"graphs/{safe_name(function.replace('/', '_'))}/{_STAGES.index(stage) + 1}-{stage}"
            )
            files[f"{stem}.pbtxt"] = text_format.MessageToString(export_graph(graph)).encode()
            files[f"{stem}.dot"] = as_graphviz(graph).encode()

        result = transform_model(model, self.options, observe=dump if self.dump_graphs else None)
        return Made(
            {**files, "library.pb": result.library, SUMMARY: _summary(result)}, result.warnings
        )


def _summary(result: Transformed) -> bytes:
    lines = []
    for name, stages in result.nodes_by_stage.items():
        lines += [name, "  nodes: " + ", ".join(f"{n:,} {stage}" for stage, n in stages.items())]
        lines += (f"  {n:,} on {device}" for device, n in result.nodes_by_device[name].items())
    return "\n".join([*lines, ""]).encode()
