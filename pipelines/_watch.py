"""The job without end."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from xfleet import StorageError, UsageError
from xfleet.inputs import Job, Watch, Watching, listing, starting
from xfleet.pipelines import _stream
from xfleet.pipelines._local_watch import LocalWatch
from xfleet.pipelines._notifying import notify_from_a_worker, notifying_here
from xfleet.pipelines._runners import Runner
from xfleet.report import Webhook, begin_notices, refresh_snapshots
from xfleet.results import changed_runs, store_runs
from xfleet.storage import telling_of_waits
from xfleet.store import Catalog, Folder, WorkersLease

_FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 30.0


def watch(
    job: Job,
    beam_args: Sequence[str] = (),
    watching: Watching | None = None,
    *,
    tell: Callable[[str], None] = lambda news: None,
) -> None:
    """Reads files as they arrive, until interrupted. On Dataflow it submits the job and returns.

    Args:
        job: What to watch, and where to write.
        beam_args: Beam's flags, and bucket flags.
        watching: How to find new files. By default, `Watching()`.
        tell: Called with a line of text for each thing that happens.

    Raises:
        UsageError: A flag is invalid, or there is a subscription and an input is not a `gs://` URL.
        XfleetError: The job could not start, or failed.
    """
    watching, runner = watching or Watching(), Runner(beam_args)
    if watching.subscription and not all(path.startswith("gs://") for path in job.inputs):
        raise UsageError("--subscription is for Cloud Storage, so every INPUT must be a gs:// URL")
    if watching.notify:
        Webhook(watching.notify)  # Which refuses a URL that is of no use.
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
        telling_of_waits(tell),
        starting(job, found, folder, report=watching.report, watch=at_rest) as start,
        ExitStack() as stack,
    ):
        catalog = start.catalog
        for note in start.notes():
            tell(note)
        for key in start.repairs.lost:
            tell(f"Rows were lost with a damaged shard, and will be rebuilt if possible: {key}")
        if watching.notify and runner.is_local:
            begin_notices(catalog)
            stack.enter_context(notifying_here(folder, watching, tell))
        go_on = partial(_go_on, job, runner, watching, catalog, tell)
        if runner.is_dataflow:  # Which tries again by itself.
            go_on()
        else:
            _through_outages(go_on, job, catalog, tell)


def _go_on(
    job: Job, runner: Runner, watching: Watching, catalog: Catalog, tell: Callable[[str], None]
) -> None:
    """From what the folder has, so it may be called again after a failure."""
    if runner.is_local and not watching.subscription:
        LocalWatch(job, runner, watching, catalog, tell).forever()
    if catalog.commits:  # The last job may have ended before it got to these.
        store_runs(catalog, changed_runs(catalog))
        refresh_snapshots(catalog, report=watching.report, is_reading_over=True, tell=tell)
    _submit(job, runner, watching, catalog, tell)


def _through_outages(
    go_on: Callable[[], None], job: Job, catalog: Catalog, tell: Callable[[str], None]
) -> None:
    pause = _FIRST_PAUSE_SECONDS
    while True:
        began = time.monotonic()
        try:
            return go_on()
        except StorageError as error:
            tell(f"Waiting for storage: {error}")
        # Reads may work while writes fail, and then each new start fails soon.
        has_worked = time.monotonic() - began > 10 * _LONGEST_PAUSE_SECONDS
        pause = _FIRST_PAUSE_SECONDS if has_worked else min(2 * pause, _LONGEST_PAUSE_SECONDS)
        time.sleep(pause)
        while not _is_in_reach(job, catalog):
            time.sleep(pause)
        tell("Storage is reachable again.")


def _is_in_reach(job: Job, catalog: Catalog) -> bool:
    with suppress(StorageError):
        catalog.folder.check_still_held()
        catalog.refresh()
        listing(catalog.folder.storage, job)
        return True
    return False


def _submit(
    job: Job, runner: Runner, watching: Watching, catalog: Catalog, tell: Callable[[str], None]
) -> None:
    if watching.notify:
        begin_notices(catalog)
    _run_stream(job, runner, watching)
    if runner.is_dataflow:
        WorkersLease.of_streaming_job(catalog.folder).announce()
        tell("The streaming job is submitted. It runs until you drain or cancel it in Dataflow.")


def _run_stream(job: Job, runner: Runner, watching: Watching) -> None:
    # Of Python's local runners, only this one reads Pub/Sub.
    flags = ["--runner=BundleBasedDirectRunner"] * runner.is_local
    with runner.with_flags("--streaming", *flags).running(wait=not runner.is_dataflow) as pipeline:
        _stream.build(pipeline, job, watching, is_detached=runner.is_dataflow)
        if watching.notify and not runner.is_local:
            folder = Folder.at(runner.storage, job.output)
            notify_from_a_worker(pipeline, folder, watching, is_dry_run=runner.is_dry_run)
