"""The runner for this machine. Beam's own DirectRunner would first try to download Prism."""

import os
import shlex
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.transforms.environments import SubprocessSDKEnvironment

from xfleet import XfleetError
from xfleet.hidden_modules import hidden
from xfleet.pipelines._beam_internals import (
    NO_FALSE_WARNING,
    SHORT_SAMPLING,
    OptionsThatKeepViews,
)
from xfleet.transforms import LocalRunner

# Processes take seconds to start. With less work than this under the GIL, threads finish first.
_PROCESSES_PAY_FROM_SECONDS = 6
_OBITUARY_SECONDS = 1
_WORKER = os.path.join(os.path.dirname(__file__), "_worker.py")
_WORKER_DIED = (
    "a worker died, perhaps for lack of memory (exit status {}). "
    "Run the job again to resume; --direct_num_workers=1 needs the least memory."
)


@contextmanager
def running_locally(beam_args: Sequence[str], python_seconds: float) -> Iterator[beam.Pipeline]:
    with tempfile.TemporaryDirectory(prefix="xfleet-", ignore_cleanup_errors=True) as scratch:
        lifeline, obituary = Path(scratch, "lifeline"), Path(scratch, "obituary")
        os.mkfifo(lifeline)
        # Worker processes exit when the other end of this pipe closes, however that comes about.
        with open(lifeline, "r+b", buffering=0):
            options = OptionsThatKeepViews(list(beam_args), save_main_session=False)
            environment = None
            if _choose_workers(options, beam_args, python_seconds) == "processes":
                environment = _worker_processes(lifeline, obituary)
            pipeline = beam.Pipeline(LocalRunner(Path(scratch), environment), options)
            yield pipeline
            with SHORT_SAMPLING.applied(), NO_FALSE_WARNING.applied():
                _supervise(pipeline, obituary, in_processes=environment is not None)


def _choose_workers(
    options: PipelineOptions, beam_args: Sequence[str], python_seconds: float
) -> str:
    """Sets their number, and returns whether they are `threads` or `processes`."""
    given = {flag.partition("=")[0] for flag in beam_args}
    direct = options.view_as(DirectOptions)
    if "--direct_num_workers" not in given or not direct.direct_num_workers:
        direct.direct_num_workers = _cores()
    in_processes = direct.direct_num_workers > 1 and python_seconds > _PROCESSES_PAY_FROM_SECONDS
    if "--direct_running_mode" in given:
        in_processes = direct.direct_running_mode == "multi_processing"
    # Workers "in memory" are threads too, and need no gRPC. Processes get a command of our own.
    direct.direct_running_mode = "in_memory"
    return "processes" if in_processes else "threads"


def _worker_processes(lifeline: Path, obituary: Path) -> SubprocessSDKEnvironment:
    command = shlex.join([sys.executable, "-P", _WORKER, str(lifeline), *hidden()])
    return SubprocessSDKEnvironment.from_command_string(
        f"{command} || echo $? 2>/dev/null >{shlex.quote(str(obituary))}"
    )


def _supervise(pipeline: beam.Pipeline, obituary: Path, *, in_processes: bool) -> None:
    """Runs it in a thread, since Beam would wait for ever after Ctrl-C or the death of a worker."""
    outcome: SimpleQueue[BaseException | None] = SimpleQueue()

    def run() -> None:
        try:
            pipeline.run()
            outcome.put(None)
        except BaseException as error:
            outcome.put(error)

    threading.Thread(target=run, daemon=True).start()
    while not (status := _exit_status(obituary)):
        with suppress(Empty):
            if not (error := outcome.get(timeout=0.5)):
                return
            if not (in_processes and _is_soon_written(obituary)):
                raise error
    raise XfleetError(_WORKER_DIED.format(status))


def _exit_status(obituary: Path) -> str:
    return obituary.read_text().strip() if obituary.exists() else ""


def _is_soon_written(obituary: Path) -> bool:
    """Beam may notice a dead worker's closed channel before its shell has told of the death."""
    deadline = time.monotonic() + _OBITUARY_SECONDS
    while not _exit_status(obituary) and time.monotonic() < deadline:
        time.sleep(0.05)
    return bool(_exit_status(obituary))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
