"""xfleet's jobs, ready to run."""

from xfleet._ingest.job import Job, Watching
from xfleet._ingest.summary import Summary
from xfleet.pipelines._run import run
from xfleet.pipelines._watch import watch

__all__ = ["Job", "Summary", "Watching", "run", "watch"]
