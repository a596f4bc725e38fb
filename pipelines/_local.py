"""The runner for this machine. It rests on Beam's internals, hence the narrow version range.

Beam's own DirectRunner would first try to download Prism.
"""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import grpc._server
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.portability.api import beam_provision_api_pb2
from apache_beam.runners.portability.fn_api_runner import fn_runner
from apache_beam.runners.portability.portable_runner import JobServiceHandle
from apache_beam.transforms.environments import SubprocessSDKEnvironment

# Processes take seconds to start. With less work than this under the GIL, threads finish first.
_PROCESSES_PAY_FROM_SECONDS = 8


def local_runner(options: PipelineOptions, python_seconds: float) -> fn_runner.FnApiRunner:
    direct = options.view_as(DirectOptions)
    given = {flag.partition("=")[0] for flag in options._flags}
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
    command = f"exec {shlex.quote(sys.executable)} -P -m xfleet.pipelines._worker"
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
