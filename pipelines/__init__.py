"""xfleet's jobs, ready to run."""

from xfleet._ingest.job import Job
from xfleet._ingest.summary import Summary
from xfleet.pipelines._run import run

__all__ = ["Job", "Summary", "run"]
