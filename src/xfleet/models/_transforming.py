"""What `xfleet transform` writes for one model."""

import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from google.protobuf import text_format

from xfleet import BadInputError, UsageError
from xfleet.graph import (
    ONE_CPU,
    Graph,
    Model,
    Saved,
    Transformed,
    TransformOptions,
    as_graphviz,
    as_saved_model,
    export_graph,
    full_name,
    transform_model,
)
from xfleet.models._command import ModelResults
from xfleet.models._companions import CHECKPOINT_INDEX, SAVED_MODELS, companions_of, lay_out
from xfleet.storage import FileInfo, Storage
from xfleet.store import safe_name
from xfleet.verify import Check, seeded, verify

TRANSFORM_SUMMARY, CHECKS = "transform.txt", "verification.json"
_SAVED = "saved_model/"
_STAGES = ["imported", "pinned", "passes", "inlined", "placed", "optimized"]
_DUMP = re.compile(rf"graphs/[^/]+/\d-({'|'.join(_STAGES)})\.(pbtxt|dot)")


@dataclass(frozen=True, kw_only=True)
class TransformCommand:
    options: TransformOptions
    tags: Sequence[str] = ()
    dump_graphs: bool = False
    saved_model: bool = False
    verify: bool = False
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)  # To verify with.
    kind: str = "transform"

    def __post_init__(self) -> None:
        device, known = self.options.device, [each.name for each in self.options.devices]
        if self.saved_model and device and full_name(device) not in known:
            raise UsageError(f"a model cannot be saved for {device} unless --devices has it")

    def may_write(self, name: str) -> bool:
        return (
            name in ("library.pb", TRANSFORM_SUMMARY)
            or (self.dump_graphs and bool(_DUMP.fullmatch(name)))
            or (self.saved_model and name.startswith(_SAVED))
            or (self.verify and name == CHECKS)
        )

    def keeps(self, name: str) -> bool:
        return False

    def __call__(self, model: Model, storage: Storage, path: str) -> ModelResults:
        files: dict[str, bytes] = {}
        observe = partial(_dump, files) if self.dump_graphs else None
        result = transform_model(model, self.options, observe=observe)
        files |= {"library.pb": result.library, TRANSFORM_SUMMARY: _summary(result)}
        results = ModelResults(files, result.warnings)
        if not (self.saved_model or self.verify):
            return results

        if self.saved_model:  # Unlike the library, it may yet be trained, or run somewhere else.
            result = transform_model(model, self._options_for_saving())
        companions = companions_of(storage, path)
        has_checkpoint = CHECKPOINT_INDEX in companions
        package = partial(as_saved_model, model, result, has_checkpoint=has_checkpoint)
        try:
            saved = package()
        except BadInputError as error:
            return results._replace(shortfall=f"it cannot be made a SavedModel: {error}")
        checks: list[Check] = []
        if self.verify:
            unused = [
                f"--input_shape changed nothing: it has no input {name}"
                for name in self.input_shapes
                if name not in saved.inputs
            ]
            results = results._replace(warnings=[*results.warnings, *unused])
            checks = self._checks((package(is_original=True), saved), companions, storage)
            results = _with_checks(results, checks)
        if not self.saved_model:
            return results
        if any(check.verdict == "differs" for check in checks):
            return results._replace(
                warnings=[*results.warnings, "the results differ, so no saved_model is written"]
            )
        devices = (
            "written with its nodes pinned to those devices"
            if self._names_devices
            else "written with its original devices"
        )
        summary = results.files[TRANSFORM_SUMMARY] + f"saved_model: {devices}\n".encode()
        results = results._replace(files={**results.files, TRANSFORM_SUMMARY: summary})
        return _with_saved_model(results, saved, companions, path)

    @property
    def _names_devices(self) -> bool:
        options = self.options
        return bool(options.device or options.input_devices or tuple(options.devices) != ONE_CPU)

    def _options_for_saving(self) -> TransformOptions:
        return replace(self.options, place=self._names_devices, keep_gradients=True)

    def _checks(
        self, both: tuple[Saved, Saved], companions: Mapping[str, FileInfo], storage: Storage
    ) -> list[Check]:
        tags, signatures = both[1].tags, both[1].signatures
        if not signatures:
            functions = ", ".join(self.options.functions)
            return [Check(functions, "not verified", "no signature runs it")]
        with tempfile.TemporaryDirectory() as scratch:
            folders = f"{scratch}/original", f"{scratch}/transformed"
            for folder, saved in zip(folders, both, strict=True):
                Path(folder).mkdir()
                Path(folder, "saved_model.pb").write_bytes(seeded(saved.data))
                companions = lay_out(storage, companions, folder)
            return verify(folders, tags, signatures, self.input_shapes)


def _dump(files: dict[str, bytes], function: str, stage: str, graph: Graph) -> None:
    stem = f"graphs/{safe_name(function.replace('/', '_'))}/{_STAGES.index(stage) + 1}-{stage}"
    files[f"{stem}.pbtxt"] = text_format.MessageToString(export_graph(graph)).encode()
    files[f"{stem}.dot"] = as_graphviz(graph).encode()


def _with_saved_model(
    results: ModelResults, saved: Saved, companions: Mapping[str, FileInfo], path: str
) -> ModelResults:
    warnings = list(results.warnings)
    if saved.is_untrained:
        warnings.append("it has no checkpoint, so its variables load with their initial values")
    if path.endswith(SAVED_MODELS[1]):
        warnings.append("it is text, so the fields that xfleet does not know are not saved")
    return results._replace(
        files={**results.files, f"{_SAVED}saved_model.pb": saved.data},
        copies={f"{_SAVED}{name}": file for name, file in companions.items()},
        warnings=warnings,
    )


def _with_checks(results: ModelResults, checks: Sequence[Check]) -> ModelResults:
    lines = "".join(f"{key}: {verdict}: {detail}\n" for key, verdict, detail in checks)
    files = {
        TRANSFORM_SUMMARY: results.files[TRANSFORM_SUMMARY] + lines.encode(),
        CHECKS: json.dumps([check._asdict() for check in checks], indent=1).encode(),
    }
    doubts = [f"{key}: {verdict}: {why}" for key, verdict, why in checks if verdict != "equal"]
    return results._replace(files={**results.files, **files}, warnings=[*results.warnings, *doubts])


def _summary(result: Transformed) -> bytes:
    lines = []
    for name, stages in result.nodes_by_stage.items():
        lines += [name, "  nodes: " + ", ".join(f"{n:,} {stage}" for stage, n in stages.items())]
        lines += (f"  {n:,} on {device}" for device, n in result.nodes_by_device[name].items())
    return "\n".join([*lines, ""]).encode()
