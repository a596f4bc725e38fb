"""The job without end."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from xfleet import UsageError
from xfleet.fleet import changed_runs, store_runs
from xfleet.inputs import Job, Watch, Watching, listing, starting
from xfleet.pipelines import _stream
from xfleet.pipelines._local_watch import LocalWatch
from xfleet.pipelines._notifying import notify_from_a_worker, notifying_here
from xfleet.pipelines._runners import Runner
from xfleet.report import begin_notices, refresh_snapshots
from xfleet.store import Catalog, Folder, hold_for_detached_job


def watch(
    job: Job,
    beam_args: Sequence[str] = (),
    watching: Watching | None = None,
    *,
    tell: Callable[[str], None] = lambda news: None,
) -> None:
    """Reads files as they arrive, until interrupted. On Dataflow it submits the job and returns.

    `tell` is called with a line for each thing that happens.
    """
    watching, runner = watching or Watching(), Runner(beam_args)
    if watching.subscription and not all(path.startswith("gs://") for path in job.inputs):
        raise UsageError("notifications are of Cloud Storage, so every INPUT must be a gs:// URL")
    runner.require(*job.inputs, job.output)
    folder = Folder.at(runner.storage, job.output)
    if runner.is_rehearsal:
        _run_stream(job, runner, watching)
        return
    if runner.is_update:  # The job that it replaces holds the folder, and has made it ready.
        _submit(job, runner, watching, Catalog.of_output(folder), tell)
        return

    found, at_rest = listing(folder.storage, job), Watch({}, watching.settle_seconds)
    with (
        starting(job, found, folder, report=watching.report, watch=at_rest) as start,
        ExitStack() as stack,
    ):
        catalog = start.catalog
        for note in start.notes():
            tell(note)
        for key in start.repairs.lost:
            tell(f"Rows were lost with a damaged shard, and are built again if they can be: {key}")
        if watching.notify and runner.is_local:
            begin_notices(catalog)
            stack.enter_context(notifying_here(folder, watching, tell))
        if runner.is_local and not watching.subscription:
            LocalWatch(job, runner, watching, catalog, tell).forever()
        if catalog.commits:  # The last job may have ended before it got to these.
            store_runs(catalog, changed_runs(catalog))
            refresh_snapshots(catalog, report=watching.report, is_reading_over=True, tell=tell)
        _submit(job, runner, watching, catalog, tell)


def _submit(
    job: Job, runner: Runner, watching: Watching, catalog: Catalog, tell: Callable[[str], None]
) -> None:
    if watching.notify:
        begin_notices(catalog)
    _run_stream(job, runner, watching)
    if runner.is_dataflow:
        hold_for_detached_job(catalog.folder)
        tell("The streaming job is submitted. It runs until you drain or cancel it in Dataflow.")


def _run_stream(job: Job, runner: Runner, watching: Watching) -> None:
    # Of Python's local runners, only this one reads Pub/Sub.
    flags = ["--runner=BundleBasedDirectRunner"] * runner.is_local
    with runner.with_flags("--streaming", *flags).running(wait=not runner.is_dataflow) as pipeline:
        _stream.build(pipeline, job, watching)
        if watching.notify and not runner.is_local:
            notify_from_a_worker(pipeline, Folder.at(runner.storage, job.output), watching)
        if runner.is_dataflow:
            _stream.hold_the_folder(pipeline, job)
