"""The job over models.

match models -> transform, estimate or list the kernels of each -> commits -> indexes
"""

from collections.abc import Sequence

from xfleet.graph import require_tensorflow
from xfleet.inputs import Job
from xfleet.models import ModelCommand, starting_on_models
from xfleet.pipelines._leasing import workers_holding
from xfleet.pipelines._runners import Runner
from xfleet.store import Folder, ModelEntry
from xfleet.transforms import CreateShares, ProcessModels, WriteIndexes

_BYTES_A_SECOND = 500_000  # Roughly. All of this work holds the GIL.


def run_on_models(
    job: Job, command: ModelCommand, beam_args: Sequence[str], *, needs_tensorflow: bool = False
) -> list[ModelEntry]:
    """Returns what became of each model of the job's `inputs`."""
    runner = Runner(beam_args)
    runner.require(*job.inputs, job.output, extras=["replay"] if needs_tensorflow else [])
    if needs_tensorflow and runner.is_local:
        require_tensorflow("verifying")
    folder = Folder.at(runner.storage, job.output)
    with starting_on_models(job.inputs, command, folder) as (catalog, models):
        seconds = sum(model.size for model in models) / _BYTES_A_SECOND if models[1:] else 0
        # The local runner deals them out in turn, so the large ones go to different workers.
        shares = [[model] for model in sorted(models, key=lambda model: -model.size)]
        with workers_holding(runner, folder) as holding, runner.running(seconds) as pipeline:
            steps = ProcessModels(command, folder) | WriteIndexes(job)
            pipeline | CreateShares(shares) | holding(steps)
        catalog.refresh()
    done = catalog.current(ModelEntry)
    return [done[model.key] for model in models if model.key in done]
