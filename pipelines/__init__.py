"""xfleet's jobs, ready to run."""

from xfleet.inputs import Job, Summary, Watching
from xfleet.pipelines._models import run_on_models
from xfleet.pipelines._replay import replay_folder
from xfleet.pipelines._run import run
from xfleet.pipelines._runners import beam_flags
from xfleet.pipelines._watch import watch

__all__ = ["Job", "Summary", "Watching", "run", "watch"]
