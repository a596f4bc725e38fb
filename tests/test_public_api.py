"""Programs rely on these names. Removing one needs an upgrade step in the changelog."""

import importlib

import pytest

from scripts import document_api

PUBLIC = {
    "xfleet": "BadInputError StorageError UsageError XfleetError",
    "xfleet.cli": "main",
    "xfleet.fleet": """BudgetPart Diff Explanation Finding Fleet NewNode OpChange PredictedStep
        StepChange Straggler Stragglers Trend TrendRow WhatIf diff_runs explain_run find_stragglers
        find_trend new_nodes what_if write_report""",
    "xfleet.cost": """Comparison Estimate EstimateOptions compare_with_profile estimate_model
        record_kernels""",
    "xfleet.graph": """Device Edge Graph Model Node TransformOptions Transformed inline_calls
        read_devices read_model register_pass transform_model""",
    "xfleet.replay": "ReplayOptions Replayer Verdict",
    "xfleet.hlo": "HloProtoMap Module UnknownModuleError hlo_text",
    "xfleet.measures": "measure_profile",
    "xfleet.nodes": """KernelInput Node NodeFile NodeFileWriter frame_record merge_nodes node_hash
        read_node_file""",
    "xfleet.pipelines": "Job Summary Watching run watch",
    "xfleet.readers": "read_profile",
    "xfleet.trace": "TraceOptions Traces convert_profile",
    "xfleet.transforms": """AdmitArrivals CommitResults CommitWindows ConvertToTraces
        DeduplicateModules DeduplicateNodes FindInputs FirstSightings Job LoadedInput
        MeasureProfiles PollInputs ReadInputs ReadModules ReadNodeRecords ReadNotifications
        ReadTable ReconcileInputs RefreshIndexes ReplayNodes SummarizeRuns ToBatches ToRows
        WriteIndexes table_schema""",
    "xfleet.xspace": "Profile decode_profile",
}


@pytest.mark.parametrize("package", PUBLIC)
def test_the_public_names(package):
    module = importlib.import_module(package)
    assert sorted(module.__all__) == PUBLIC[package].split()
    assert all(getattr(module, name).__doc__ for name in module.__all__)


def test_no_other_package_has_public_names():
    assert {package.__name__ for package in document_api.public_packages()} == set(PUBLIC)


def test_the_api_reference_is_current():
    assert document_api.PAGE.read_text() == document_api.page(), "run `make docs`"


def missing_docs(entry):
    docstring = entry.docstring
    if not docstring.description:
        yield f"{entry.name}: no description"
    if list(docstring.items("Args")) != entry.parameters:
        yield f"{entry.name}: Args must list {entry.parameters}"
    has_result = entry.returns not in (None, "None")
    tells_result = docstring.description.startswith("Returns ") or "Returns" in docstring.sections
    if has_result and not tells_result:
        yield f"{entry.name}: no Returns"
    yield from (
        f"{entry.name}.{each.name}: no docstring" for each in entry.fields if not each.meaning
    )
    for method in entry.methods:
        yield from missing_docs(method)


@pytest.mark.parametrize("package", PUBLIC)
def test_every_argument_result_and_field_is_documented(package):
    module = importlib.import_module(package)
    entries = [document_api.entry_of(getattr(module, name)) for name in module.__all__]
    assert [fault for entry in entries for fault in missing_docs(entry)] == []


def test_every_transform_documents_its_input_and_output():
    module = importlib.import_module("xfleet.transforms")
    for name in module.__all__:
        if hasattr(transform := getattr(module, name), "expand"):
            sections = document_api.entry_of(transform).docstring.sections
            assert {"Input", "Output"} <= sections.keys(), name
