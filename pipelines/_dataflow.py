"""What is particular to Dataflow."""

from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, TestOptions

from xfleet._errors import UsageError
from xfleet._ingest.job import Job
from xfleet._store.storage import is_url
from xfleet.pipelines._runners import runner_name


def is_dataflow(options: PipelineOptions) -> bool:
    return runner_name(options) == "dataflow"


def is_dry_run(options: PipelineOptions) -> bool:
    return is_dataflow(options) and bool(options.view_as(TestOptions).dry_run)


def is_rehearsal(options: PipelineOptions) -> bool:
    """Whether no job will be started."""
    template = is_dataflow(options) and options.view_as(GoogleCloudOptions).template_location
    return is_dry_run(options) or bool(template)


def check_paths(options: PipelineOptions, job: Job) -> None:
    """Workers would write to their own disks, and the results would vanish with them."""
    is_stand_in = "localhost" in options.view_as(GoogleCloudOptions).dataflow_endpoint
    if is_dataflow(options) and not is_rehearsal(options) and not is_stand_in:
        for path in (*job.inputs, job.output):
            if not is_url(path):
                raise UsageError(f"Dataflow's workers cannot reach {path}: use a gs:// URL")
