"""Programs rely on these names. Removing one needs an upgrade step in the changelog."""

import importlib

import pytest

PUBLIC = {
    "xfleet": "BadInputError StorageError UsageError XfleetError",
    "xfleet.cli": "main",
    "xfleet.fleet": """Diff Fleet NewNode OpChange StepChange Straggler Stragglers diff_runs
        find_stragglers new_nodes write_report""",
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
