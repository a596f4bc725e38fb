"""Beam's options, and the choice of runner."""

import argparse
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import (
    PipelineOptions,
    SetupOptions,
    StandardOptions,
)
from apache_beam.runners import create_runner
from apache_beam.runners.runner import PipelineResult

from xfleet import _errors
from xfleet.pipelines._local import loopback_only, running_locally
from xfleet.pipelines._staging import stage_xfleet
from xfleet.transforms._clients import go_without_google_credentials

_LOCAL_RUNNERS = {"direct", "fnapi", "switchingdirect"}
_OUR_ERROR = re.compile(r"xfleet\._errors\.(\w+): (.*)")


def beam_flags() -> dict[str, bool]:
    """Every flag that Beam knows, and whether it takes a value."""
    return {flag: a.nargs != 0 for flag, a in _beam_parser()._option_string_actions.items()}


@cache
def _beam_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        add_help=False, conflict_handler="resolve", allow_abbrev=False, exit_on_error=False
    )
    for group in PipelineOptions.__subclasses__():
        if group.__module__.startswith("apache_beam.") and "_add_argparse_args" in vars(group):
            group._add_argparse_args(_Recorder(parser))
    return parser


class _Recorder:
    """Beam's option groups expect a parser with one more method than argparse has."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self.add_argument = self.add_value_provider_argument = parser.add_argument
        self.add_mutually_exclusive_group = lambda: parser


def parse_options(beam_args: Sequence[str]) -> PipelineOptions:
    """Also hands the options to Beam's file systems, which need them before any pipeline runs."""
    try:
        _beam_parser().parse_known_args(beam_args)
    except argparse.ArgumentError as error:
        raise _errors.UsageError(str(error)) from None
    options = PipelineOptions(list(beam_args))
    options.view_as(SetupOptions).save_main_session = False  # Every DoFn is importable.
    if not is_local(options):
        try:
            create_runner(options.view_as(StandardOptions).runner)
        except (ValueError, ImportError) as error:
            raise _errors.UsageError(f"cannot use that runner: {error}") from None
    if "--no_auth" in beam_args:
        go_without_google_credentials()
    FileSystems.set_options(options)
    return options


def runner_name(options: PipelineOptions) -> str:
    """`direct`, `dataflow`, `flink`, and so on, however the user spelt it."""
    name: str = options.view_as(StandardOptions).runner or "direct"
    return name.rpartition(".")[2].lower().removesuffix("runner")


def is_local(options: PipelineOptions) -> bool:
    return runner_name(options) in _LOCAL_RUNNERS


@contextmanager
def running(
    options: PipelineOptions, python_seconds: float = 0, *, wait: bool = True
) -> Iterator[beam.Pipeline]:
    """A pipeline to build, which runs to its end on leaving the block."""
    with loopback_only(), _our_errors():
        if is_local(options):
            with running_locally(options, python_seconds) as pipeline:
                yield pipeline
        else:
            with _running_elsewhere(options, wait) as pipeline:
                yield pipeline


@contextmanager
def _running_elsewhere(options: PipelineOptions, wait: bool) -> Iterator[beam.Pipeline]:
    with tempfile.TemporaryDirectory(prefix="xfleet-") as scratch:
        stage_xfleet(options, scratch)
        try:
            pipeline = beam.Pipeline(options=options)
        except ValueError as error:
            raise _errors.UsageError(" ".join(str(error).split())) from None
        yield pipeline
        try:
            result = pipeline.run()
            if wait:
                _wait_for(result)
        except Exception as error:
            if isinstance(error, _errors.XfleetError) or _OUR_ERROR.search(str(error)):
                raise
            last_line = str(error).strip().rpartition("\n")[2] or repr(error)
            raise _errors.XfleetError(
                f"the job failed on {runner_name(options)}: {last_line} (XFLEET_DEBUG=1 shows more)"
            ) from error


def _wait_for(result: PipelineResult) -> None:
    try:
        state = result.wait_until_finish()
    except KeyboardInterrupt:
        with suppress(Exception):  # Ctrl-C may have reached the runner first.
            result.cancel()
        raise
    if state in ("CANCELLED", "FAILED"):
        raise _errors.XfleetError(f"the job ended as {state}")


@contextmanager
def _our_errors() -> Iterator[None]:
    """Digs a worker's XfleetError out of what Beam wraps it in."""
    try:
        yield
    except Exception as error:
        if isinstance(error, _errors.XfleetError):
            kind, message = type(error), str(error)
        elif found := _OUR_ERROR.findall(str(error)):
            kind, message = getattr(_errors, found[-1][0]), found[-1][1]
        else:
            raise
        raise kind(message.partition(" [while running")[0]) from error
