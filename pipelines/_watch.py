"""The job without end."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

from apache_beam.options.pipeline_options import StandardOptions

from xfleet._errors import UsageError
from xfleet._ingest.job import Job, Watching
from xfleet._store.catalog import Catalog
from xfleet._store.lock import exclusive, hold_for_detached_job
from xfleet.pipelines import _dataflow, _stream
from xfleet.pipelines._local_watch import LocalWatch
from xfleet.pipelines._runners import is_local, parse_options, running
from xfleet.transforms._buckets import open_folder
from xfleet.transforms._refresh import refresh


def watch(
    job: Job,
    beam_args: Sequence[str] = (),
    watching: Watching | None = None,
    *,
    tell: Callable[[str], None] = lambda news: None,
) -> None:
    """Reads files as they arrive, until interrupted. On Dataflow it submits the job and returns."""
    watching = watching or Watching()
    options = parse_options(beam_args)
    folder = open_folder(job.output)
    if watching.subscription and not all(path.startswith("gs://") for path in job.inputs):
        raise UsageError("notifications are of Cloud Storage, so every INPUT must be a gs:// URL")
    if is_local(options) and not watching.subscription:
        folder.prepare()
        with exclusive(folder):
            LocalWatch(job, beam_args, watching, Catalog(folder), tell).forever()

    standard = options.view_as(StandardOptions)
    standard.streaming = True
    if is_local(options):  # Of Python's local runners, only this one reads Pub/Sub.
        standard.runner = "BundleBasedDirectRunner"
    _dataflow.check_paths(options, job)
    if not (is_rehearsal := _dataflow.is_rehearsal(options)):
        folder.prepare()
    detached = _dataflow.is_dataflow(options)
    with nullcontext() if is_rehearsal else exclusive(folder):
        if not is_rehearsal and folder.files("commits"):
            refresh(job.output, watching.report)  # The last job may have ended before it got to.
        with running(options, wait=not detached) as pipeline:
            _stream.build(pipeline, job, watching)
            if detached:
                _stream.hold_the_folder(pipeline, job)
        if detached and not is_rehearsal:
            hold_for_detached_job(folder)
            tell(
                "The streaming job is submitted. It runs until you drain or cancel it in Dataflow."
            )
