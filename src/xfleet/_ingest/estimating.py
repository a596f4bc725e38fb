"""What `xfleet estimate` writes for one model."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from xfleet._errors import BadInputError
from xfleet._ingest.contents import read_profile
from xfleet._ingest.models import Made
from xfleet._store.storage import Storage
from xfleet._store.tables import COLUMNS
from xfleet.cost import Comparison, Estimate, EstimateOptions, compare_with_profile, estimate_model
from xfleet.cost._describing import op_counts, scatter_plot, schedule_trace, summary, totals
from xfleet.graph import Device, Model

SUMMARY, DOCUMENT = "estimate.txt", "estimate.json"
_TRACE, _PLOT, _FITTED = "schedule.trace.json.gz", "comparison.svg", "fitted_devices.json"
_MOST_INTEGER = 2**63 - 1


@dataclass(frozen=True)
class EstimateStep:
    options: EstimateOptions
    profile: str | None = None
    fit: bool = False
    kind: str = "estimate"

    def owns(self, name: str) -> bool:
        # Not the fitted devices, which may be what this job was given.
        return name in (SUMMARY, DOCUMENT, _TRACE, _PLOT)

    def __call__(self, model: Model, storage: Storage) -> Made:
        estimate = estimate_model(model, self.options)
        if any(
            max(n.operations, n.bytes, n.executions, estimate.total_ns) > _MOST_INTEGER
            for n in estimate.nodes
        ):
            raise BadInputError("its shapes or loops are too large to count in 64 bits")
        comparison = self._compare(estimate, storage)
        files = {
            SUMMARY: summary(estimate, comparison).encode(),
            DOCUMENT: json.dumps(_document(estimate, comparison), indent=1).encode(),
            _TRACE: schedule_trace(estimate),
        }
        if comparison:
            files[_PLOT] = scatter_plot(comparison).encode()
            if self.fit:
                files[_FITTED] = json.dumps(
                    _described(comparison.fitted_devices), indent=1
                ).encode()
        warnings = [
            f"it needs {estimate.peak_bytes[device.name]:,} bytes on {device.name}, which has fewer"
            for device in self.options.devices
            if 0 < device.memory_size < estimate.peak_bytes[device.name]
        ]
        columns = {
            name: [getattr(n, name) for n in estimate.nodes] for name in COLUMNS["estimates"]
        }
        return Made(files, warnings, [("estimates", columns)])

    def _compare(self, estimate: Estimate, storage: Storage) -> Comparison | None:
        if self.profile is None:
            return None
        try:
            profile = read_profile(storage, self.profile)
        except BadInputError as error:
            raise BadInputError(f"the profile {self.profile}: {error}") from None
        return compare_with_profile(estimate, profile)


def _described(devices: Sequence[Device]) -> dict[str, Any]:
    return {d.name: {k: v for k, v in asdict(d).items() if v and k != "name"} for d in devices}


def _document(estimate: Estimate, comparison: Comparison | None) -> dict[str, Any]:
    document: dict[str, Any] = {
        "cost_model": estimate.options.cost_model,
        "devices": _described(estimate.options.devices),
        "total_ns": estimate.total_ns,
        "longest_chain_ns": estimate.longest_chain_ns,
        "longest_chain": estimate.longest_chain,
        "peak_bytes": estimate.peak_bytes,
        "ns_by_op": totals(estimate.nodes, "op"),
        "ns_by_device": totals(estimate.nodes, "device"),
        "op_counts": [each._asdict() for each in op_counts(estimate.nodes)],
        "nodes": [
            {name: getattr(n, name) for name in COLUMNS["estimates"]} for n in estimate.nodes
        ],
    }
    if comparison:
        document["matched_share"] = comparison.matched_share
        document["comparison"] = [row._asdict() for row in comparison.rows]
    return document
