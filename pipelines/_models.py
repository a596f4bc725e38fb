"""The job over models.

match models -> transform, estimate or list the kernels of each -> commits -> indexes
"""

from collections.abc import Sequence

from xfleet._ingest.job import Job
from xfleet._ingest.models import Step, plan_models
from xfleet._store.catalog import Catalog, Entry
from xfleet._store.lock import exclusive
from xfleet.pipelines import _dataflow
from xfleet.pipelines._runners import parse_options, running
from xfleet.transforms._buckets import open_folder
from xfleet.transforms._indexes import WriteIndexes
from xfleet.transforms._match import Spread
from xfleet.transforms._models import ProcessModels

_BYTES_A_SECOND = 500_000  # Roughly. All of this work holds the GIL.


def run_on_models(job: Job, step: Step, beam_args: Sequence[str]) -> list[Entry]:
    options = parse_options(beam_args)
    _dataflow.check_paths(options, job)
    folder = open_folder(job.output)
    folder.prepare()
    with exclusive(folder):
        catalog = Catalog(folder)
        models = plan_models(job.inputs, step.kind, catalog)
        seconds = sum(work.size for work in models) / _BYTES_A_SECOND if models[1:] else 0
        with running(options, seconds) as pipeline:
            pipeline | Spread(models) | ProcessModels(step, job.output) | WriteIndexes(job)
        catalog.refresh()
    return [entry for work in models if (entry := catalog.current.get(work.entry.path))]
