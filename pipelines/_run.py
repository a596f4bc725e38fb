"""The batch job.

reconcile -> read -> measure -> convert -> commit -> summarise by run -> tidy, index -> report
"""

from collections.abc import Callable, Sequence

import apache_beam as beam

from xfleet import XfleetError, heap
from xfleet.inputs import (
    NO_SUCH_INPUT,
    NODE_FILE,
    FoundFile,
    Job,
    Start,
    Summary,
    discover,
    python_seconds,
    reporting,
    starting,
    summarize,
)
from xfleet.pipelines._leasing import Holding, workers_holding
from xfleet.pipelines._runners import Runner
from xfleet.report import write_page
from xfleet.results import Results
from xfleet.store import Catalog, Folder, is_damaged, key_of_new_node_index
from xfleet.transforms import (
    CommitResults,
    ConvertToTraces,
    MeasureProfiles,
    MergeCommits,
    PlannedInputs,
    ReadInputs,
    ReconcileInputs,
    SummarizeRuns,
    TidyAndIndex,
    WriteIndexes,
)
from xfleet.words import first_of


def build(pipeline: beam.Pipeline, job: Job, start: Start | None, holding: Holding) -> None:
    """With a `start`, the launcher's plan stands. Without, the workers make their own."""
    inputs = pipeline | (PlannedInputs(start.plan.to_read) if start else ReconcileInputs(job))
    steps = ReadInputs() | MeasureProfiles() | ConvertToTraces() | CommitResults(job)
    if not start:  # A cluster makes thousands of commits.
        steps |= MergeCommits(job)
    steps |= SummarizeRuns(job)
    steps |= TidyAndIndex(job) if start and _nodes_stand(start) else WriteIndexes(job)
    inputs | "Job" >> holding(steps)


def run(
    job: Job,
    beam_args: Sequence[str] = (),
    *,
    report: bool = True,
    progress: Callable[[int, int], None] | None = None,
) -> Summary | None:
    """Runs the batch job to its end, as `xfleet run` does.

    Args:
        job: What to read, and where to write.
        beam_args: Beam's flags, and bucket flags. By default, the job uses every local core.
        report: Whether to write `report.html`.
        progress: Called from another thread with the number of files done, and the number to read.

    Returns:
        What became of the inputs. None for a Dataflow dry run or template.

    Raises:
        UsageError: A flag is invalid.
        StorageError: A disk or bucket kept failing.
        XfleetError: No input was found, or the job failed. Or it would overwrite a file that xfleet
            did not write, in which case nothing has been written.
    """
    runner = Runner(beam_args)
    runner.require(*job.inputs, job.output)
    folder = Folder.at(runner.storage, job.output)
    if runner.is_rehearsal:
        with workers_holding(runner, folder) as holding, runner.running() as pipeline:
            build(pipeline, job, None, holding)
        return None

    found, fruitless = discover(folder.storage, job.inputs, folder.root)
    if not any(each.exists for each in found) and not is_damaged(Catalog(folder, to_repair=True)):
        raise _nothing_matched(job, found)
    with starting(job, found, folder, report=report) as start:
        seconds = python_seconds(start.plan.to_read)
        with (
            reporting(start, progress),
            workers_holding(runner, folder) as holding,
            runner.running(seconds) as pipeline,
        ):
            # Elsewhere the plan would ride in the job graph, whose size is limited.
            build(pipeline, job, start if runner.is_local else None, holding)
        start.catalog.refresh()
        heap.release()
        findings = write_page(Results(start.catalog)) if report else None
        return summarize(start, fruitless, findings)


def _nodes_stand(start: Start) -> bool:
    """Even with nothing to do, the stages that index nodes take Beam a third of a second."""
    reads_nodes = any(work.entry.kind == NODE_FILE for work in start.plan.to_read)
    has_nodes = any(start.catalog.shards("nodes"))
    return not (reads_nodes or (has_nodes and key_of_new_node_index(start.catalog)))


def _nothing_matched(job: Job, found: Sequence[FoundFile]) -> XfleetError:
    causes = [f"{f.key}: {f.problem}" for f in found if f.problem != NO_SUCH_INPUT]
    problem = f"nothing matched: no profile, trace or node_defs* file at {', '.join(job.inputs)}"
    return XfleetError("; ".join([problem, *first_of(causes, 3)]))
