"""What `xfleet estimate` writes for one model."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from xfleet import BadInputError
from xfleet.cost import (
    Comparison,
    Estimate,
    EstimateOptions,
    compare_with_profile,
    estimate_model,
    op_counts,
    scatter_plot,
    schedule_trace,
    summary,
    totals,
)
from xfleet.graph import Device, Model
from xfleet.models._command import ModelResults
from xfleet.readers import read_profile_from
from xfleet.storage import Storage
from xfleet.tables import INTEGER, TEXT, Column, Table, by_column
from xfleet.xspace import Profile

ESTIMATE_SUMMARY, ESTIMATE_DOCUMENT = "estimate.txt", "estimate.json"
_TRACE, _PLOT, _FITTED = "schedule.trace.json.gz", "comparison.svg", "fitted_devices.json"
_MOST_INTEGER = 2**63 - 1

ESTIMATES: Table[Estimate] = Table(
    name="estimates",
    version=1,
    row="A node of an estimate",
    columns=[
        Column("name", TEXT, "The node"),
        Column("op", TEXT, "Its op type"),
        Column("device", TEXT, "Where it is placed"),
        Column("description", TEXT, "Its op with the shapes of its inputs"),
        Column("start_ns", INTEGER, "When the schedule begins it"),
        Column("execution_ns", INTEGER, "Of all its executions, times the chance of its branch"),
        Column("executions", INTEGER, "How often it runs"),
        Column("operations", INTEGER, "Of one execution"),
        Column("bytes", INTEGER, "That one execution reads and writes"),
        Column("doubt", TEXT, "What is not known: `op`, `shape` or `trip count`"),
    ],
    build=lambda estimate: [by_column(estimate.nodes, ESTIMATES.columns)],
    view="SELECT run AS model, * EXCLUDE (path, commit_id, run, host) FROM {rows}",
    view_columns=[Column("model", TEXT, "The name of its folder")],
)


@dataclass(frozen=True, kw_only=True)
class EstimateCommand:
    options: EstimateOptions
    tags: Sequence[str] = ()
    profile: str | None = None
    fit: bool = False
    kind: str = "estimate"

    def may_write(self, name: str) -> bool:
        optional = {_PLOT: self.profile is not None, _FITTED: self.fit}
        return optional.get(name, name in (ESTIMATE_SUMMARY, ESTIMATE_DOCUMENT, _TRACE))

    def keeps(self, name: str) -> bool:
        return name == _FITTED  # Which may be what this job was given.

    def __call__(self, model: Model, storage: Storage, path: str) -> ModelResults:
        profile = self._read_profile(storage)
        estimate = estimate_model(model, self.options, profile=profile)
        if any(
            max(n.operations, n.bytes, n.executions, estimate.total_ns) > _MOST_INTEGER
            for n in estimate.nodes
        ):
            raise BadInputError("its shapes or loops are too large to count in 64 bits")
        comparison = compare_with_profile(estimate, profile) if profile else None
        files = {
            ESTIMATE_SUMMARY: summary(estimate, comparison).encode(),
            ESTIMATE_DOCUMENT: json.dumps(_document(estimate, comparison), indent=1).encode(),
            _TRACE: schedule_trace(estimate),
        }
        if comparison:
            files[_PLOT] = scatter_plot(comparison).encode()
            if self.fit:
                files[_FITTED] = json.dumps(
                    _described(comparison.fitted_devices), indent=1
                ).encode()
        warnings = [*estimate.warnings] + [
            f"it needs {estimate.peak_bytes[device.name]:,} bytes on {device.name}, "
            f"which has only {device.memory_size:,.0f}"
            for device in self.options.devices
            if 0 < device.memory_size < estimate.peak_bytes[device.name]
        ]
        if self.fit and comparison and [*comparison.fitted_devices] == [*self.options.devices]:
            warnings.append("--fit changed nothing: it needs three matched ops of known shapes")
        return ModelResults(files, warnings, [(ESTIMATES, ESTIMATES.batches(estimate))])

    def _read_profile(self, storage: Storage) -> Profile | None:
        if self.profile is None:
            return None
        try:
            return read_profile_from(storage, self.profile)
        except BadInputError as error:
            raise BadInputError(f"the profile {self.profile}: {error}") from None


def _described(devices: Sequence[Device]) -> dict[str, Any]:
    return {d.name: {k: v for k, v in asdict(d).items() if v and k != "name"} for d in devices}


def _document(estimate: Estimate, comparison: Comparison | None) -> dict[str, Any]:
    document: dict[str, Any] = {
        "total_ns": estimate.total_ns,
        "total_flops": estimate.total_flops,
        "total_bytes": estimate.total_bytes,
        "is_lower_bound": estimate.is_lower_bound,
        **({"overall_ratio": comparison.ratio} if comparison else {}),
        "cost_model": estimate.options.cost_model,
        "devices": _described(estimate.options.devices),
        "longest_chain_ns": estimate.longest_chain_ns,
        "longest_chain": estimate.longest_chain,
        "peak_bytes": estimate.peak_bytes,
        "ns_by_op": totals(estimate.nodes, "op"),
        "ns_by_device": totals(estimate.nodes, "device"),
        "op_counts": [each._asdict() for each in op_counts(estimate.nodes)],
        "nodes": [
            {name: getattr(n, name) for name in ESTIMATES.own_schema.names} for n in estimate.nodes
        ],
    }
    if comparison:
        document["matched_share"] = comparison.matched_share
        document["comparison"] = [row._asdict() for row in comparison.rows]
    return document
