"""The settings of the main job, and its unit of work."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import NamedTuple

from xfleet._errors import UsageError
from xfleet._store.catalog import Entry
from xfleet.trace import TraceOptions

PROFILE = "profile"
NODES = "nodes"


@dataclass(frozen=True)
class Job:
    """What to read, where to write, and what to make of each profile."""

    inputs: Sequence[str]
    """Files, folders, globs or URLs."""
    output: str
    traces: TraceOptions | None = field(default=TraceOptions(), kw_only=True)
    """None writes no traces."""
    events: bool = field(default=False, kw_only=True)
    """Whether to write every event to the table `events`."""
    merge_runs_within: float | None = field(default=None, kw_only=True)
    """Seconds within which folders named by their time are taken for one run."""

    def __post_init__(self) -> None:
        inputs = [self.inputs] if isinstance(self.inputs, str | os.PathLike) else self.inputs
        if not self.output:
            raise UsageError("the job needs an output folder")
        object.__setattr__(self, "inputs", tuple(map(absolute, inputs)))
        object.__setattr__(self, "output", absolute(self.output))


@dataclass(frozen=True, kw_only=True)
class Watching:
    """How a job without end hears of new files."""

    subscription: str | None = None
    """A Pub/Sub subscription to Cloud Storage notifications. Without one, inputs are listed."""
    poll_seconds: float | None = None
    """Between listings, and the length of a window. By default, what suits the runner."""
    settle_seconds: float = 60
    """How long a file that is not whole must stay unchanged to be partial or rejected."""
    report: bool = True


def absolute(path: str | os.PathLike[str]) -> str:
    """A path that means the same to a worker with another working directory."""
    path = os.fspath(path).removeprefix("file://")
    return path if "://" in path else os.path.abspath(os.path.expanduser(path))


@cache
def settings_of(job: Job, kind: str) -> str:
    """The settings that change what an input of this kind yields."""
    if kind == NODES:
        return "{}"
    return json.dumps({"traces": job.traces and asdict(job.traces), "events": job.events})


class Input(NamedTuple):
    """One file to read. Its entry is filled in as it is read, then committed."""

    entry: Entry
    size: int
    threads: int = 1
    # If it is not whole and changed more recently than this, it may still be arriving.
    patience_seconds: float = 0
