"""The runner for this machine. It rests on Beam's internals, hence the narrow version range.

Beam's own DirectRunner would first try to download Prism.
"""

import os
import shlex
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import TypeVar

import apache_beam as beam
import grpc._server
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.portability.api import beam_provision_api_pb2
from apache_beam.runners.portability.fn_api_runner import fn_runner
from apache_beam.runners.portability.portable_runner import JobServiceHandle
from apache_beam.runners.worker.statesampler import StateSampler
from apache_beam.transforms.environments import SubprocessSDKEnvironment

from xfleet._errors import XfleetError

Options = TypeVar("Options", bound=PipelineOptions)

# Processes take seconds to start. With less work than this under the GIL, threads finish first.
_PROCESSES_PAY_FROM_SECONDS = 6
_SAMPLING_MS = 10
_WORKER = os.path.join(os.path.dirname(__file__), "_worker.py")
_WORKER_DIED = (
    "a worker died, perhaps for lack of memory ({}). "
    "Run the job again to go on from here; --direct_num_workers=1 needs the least."
)


class _KeptViews(PipelineOptions):
    """Beam builds a parser for each view of its options, and asks for one at each type check."""

    def view_as(self, cls: type[Options]) -> Options:
        views: dict[type, Options] = self.__dict__.setdefault("_views", {})
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]


@contextmanager
def running_locally(options: PipelineOptions, python_seconds: float) -> Iterator[beam.Pipeline]:
    # Worker processes exit when the other end of this pipe closes, however that comes about.
    with tempfile.TemporaryDirectory(prefix="xfleet-") as scratch:
        os.mkfifo(lifeline := f"{scratch}/lifeline")
        with open(lifeline, "r+b", buffering=0):
            runner = _runner(options, python_seconds, lifeline)
            pipeline = beam.Pipeline(runner, _KeptViews(options._flags, **options._all_options))
            yield pipeline
            with _sampling_often():
                _supervise(pipeline)


@contextmanager
def _sampling_often() -> Iterator[None]:
    """Each stage ends by waiting for Beam's sampling thread to wake, for up to 200 ms."""
    usual, StateSampler.__init__.__defaults__ = StateSampler.__init__.__defaults__, (_SAMPLING_MS,)
    try:
        yield
    finally:
        StateSampler.__init__.__defaults__ = usual


def _supervise(pipeline: beam.Pipeline) -> None:
    """Runs it in a thread, since Beam would wait for ever after Ctrl-C or the death of a worker."""
    outcome: SimpleQueue[BaseException | None] = SimpleQueue()
    usual_hook = threading.excepthook

    def run() -> None:
        try:
            pipeline.run()
            outcome.put(None)
        except BaseException as error:
            outcome.put(error)

    def hook(failure: threading.ExceptHookArgs) -> None:
        if failure.thread and failure.thread.name == "run_worker":
            outcome.put(XfleetError(_WORKER_DIED.format(failure.exc_value)))
        else:
            usual_hook(failure)

    threading.excepthook = hook
    try:
        threading.Thread(target=run, daemon=True).start()
        if error := outcome.get():
            raise error
    finally:
        threading.excepthook = usual_hook


def _runner(
    options: PipelineOptions, python_seconds: float, lifeline: str
) -> fn_runner.FnApiRunner:
    given = {flag.partition("=")[0] for flag in options._flags}
    direct = options.view_as(DirectOptions)
    if "--direct_num_workers" not in given or not direct.direct_num_workers:
        direct.direct_num_workers = _cores()
    if "--direct_running_mode" in given:
        in_processes = direct.direct_running_mode == "multi_processing"
    else:
        in_processes = (
            direct.direct_num_workers > 1 and python_seconds > _PROCESSES_PAY_FROM_SECONDS
        )
    # Workers "in memory" are threads too, and need no gRPC. Processes get a command of our own.
    direct.direct_running_mode = "in_memory"
    hidden = [name for name, module in list(sys.modules.items()) if module is None]
    command = shlex.join(["exec", sys.executable, "-P", _WORKER, lifeline, *hidden])
    environment = SubprocessSDKEnvironment.from_command_string(command) if in_processes else None

    # Without this, worker processes get no options, such as the endpoint of S3.
    encoded = JobServiceHandle.encode_pipeline_options(options.get_all_options())
    info = beam_provision_api_pb2.ProvisionInfo(pipeline_options=encoded)
    provision = fn_runner.ExtendedProvisionInfo(info)
    fn_runner._LOGGER.addFilter(_is_not_about_running_mode)
    return fn_runner.FnApiRunner(default_environment=environment, provision_info=provision)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _is_not_about_running_mode(record: object) -> bool:
    return "direct_running_mode" not in str(getattr(record, "msg", ""))


@contextmanager
def loopback_only() -> Iterator[None]:
    """Beam opens unauthenticated ports for its local workers on every interface."""
    listen = grpc._server._Server.add_insecure_port

    def listen_locally(server: grpc.Server, address: str) -> int:
        port: int = listen(server, address.replace("[::]:", "localhost:"))
        return port

    grpc._server._Server.add_insecure_port = listen_locally
    try:
        yield
    finally:
        grpc._server._Server.add_insecure_port = listen
