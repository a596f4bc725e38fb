"""The batch job.

match files -+- profiles ---> traces, modules, tables -+-> commits -> indexes, distinct nodes
             +- node files -> nodes of each file ------+
"""

from collections.abc import Callable, Sequence

import apache_beam as beam

from xfleet._errors import XfleetError
from xfleet._ingest.discovery import discover
from xfleet._ingest.job import NODES, PROFILE, Job
from xfleet._ingest.plan import Plan, plan_job, python_seconds
from xfleet._ingest.progress import reporting
from xfleet._ingest.summary import Summary, summarize
from xfleet._store.catalog import Catalog
from xfleet._store.lock import exclusive
from xfleet.fleet import Fleet, write_report
from xfleet.pipelines import _dataflow
from xfleet.pipelines._runners import parse_options, running
from xfleet.transforms import CollectNodes, ConvertProfiles
from xfleet.transforms._buckets import open_folder
from xfleet.transforms._indexes import IndexFilesAndModules, IndexNodes
from xfleet.transforms._match import Spread


def build(pipeline: beam.Pipeline, job: Job, plan: Plan) -> None:
    profiles = pipeline | "Profiles" >> Spread(plan.of_kind(PROFILE)) | ConvertProfiles(job)
    if not plan.has_nodes:  # Even an empty branch takes Beam a third of a second.
        profiles | IndexFilesAndModules(job)
        return
    node_files = pipeline | "NodeFiles" >> Spread(plan.of_kind(NODES)) | CollectNodes(job)
    (profiles, node_files) | beam.Flatten() | IndexFilesAndModules(job) | IndexNodes(job)


def run(
    job: Job,
    beam_args: Sequence[str] = (),
    *,
    report: bool = True,
    progress: Callable[[int, int], None] | None = None,
) -> Summary | None:
    """Runs the job to its end, on every core of this machine unless `beam_args` say otherwise.

    `progress` is called from another thread with the number of files done and to do.
    There is no summary if Dataflow is asked only for a dry run or a template.
    """
    options = parse_options(beam_args)
    _dataflow.check_paths(options, job)
    if _dataflow.is_dry_run(options):  # Which touches no storage.
        with running(options) as pipeline:
            build(pipeline, job, Plan([], [], [], has_nodes=True))
        return None

    folder = open_folder(job.output)
    discovery = discover(folder.storage, job.inputs, folder.root)
    if not any(found.exists for found in discovery.found):
        raise XfleetError(
            f"nothing matched: no *.xplane.pb or node_defs* file at {', '.join(job.inputs)}"
        )
    folder.prepare()
    with exclusive(folder):
        catalog = Catalog(folder)
        plan = plan_job(job, discovery, catalog)
        with (
            reporting(plan, catalog, progress),
            running(options, python_seconds(plan.todo)) as pipeline,
        ):
            build(pipeline, job, plan)
        if _dataflow.is_rehearsal(options):
            return None
        catalog.refresh()
        findings = write_report(Fleet._of(folder, catalog)) if report else None
        return summarize(plan, catalog, findings)
