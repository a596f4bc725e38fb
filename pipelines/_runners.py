"""Beam's options, and the choice of runner."""

import argparse
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    StandardOptions,
    TestOptions,
)
from apache_beam.runners import create_runner
from apache_beam.runners.runner import PipelineResult, PipelineState

import xfleet
from xfleet import StorageError, UsageError, XfleetError
from xfleet.pipelines._beam_internals import LOOPBACK_ONLY, NO_GOOGLE_CREDENTIALS, add_flags_of_beam
from xfleet.pipelines._local import running_locally
from xfleet.pipelines._staging import stage_xfleet
from xfleet.storage import BucketAccess, Storage, extra_for, is_url, without_keys
from xfleet.transforms import fetch_secret

_LOCAL_RUNNERS = {"direct", "fnapi", "switchingdirect"}
_OUR_ERROR = re.compile(r"xfleet\.[\w.]+\.(\w+Error): (.*)")


def beam_flags() -> dict[str, bool]:
    """Every flag that Beam knows, and whether it takes a value."""
    return {flag: a.nargs != 0 for flag, a in _beam_parser()._option_string_actions.items()}


@cache
def _beam_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        add_help=False, conflict_handler="resolve", allow_abbrev=False, exit_on_error=False
    )
    add_flags_of_beam(parser)
    return parser


class Runner:
    """Where a user's flags say that pipelines are to run. Wrong flags are a UsageError."""

    def __init__(self, beam_args: Sequence[str]) -> None:
        try:
            _beam_parser().parse_known_args(beam_args)
        except argparse.ArgumentError as error:
            raise UsageError(str(error)) from None
        self._beam_args = list(beam_args)
        self._extras: set[str] = set()
        self.may_still_run = False
        """Whether we have lost sight of a job that has not been seen to end."""
        self.storage = Storage(access := BucketAccess.from_flags(beam_args, fetch_secret))
        # A cluster stores and logs its options and its graph, so neither may hold a key.
        public = self._beam_args if access.reveal else without_keys(self._beam_args)
        # Every DoFn is importable, so nothing of the main module is needed.
        self._options = PipelineOptions(public, save_main_session=False)
        named: str = self._options.view_as(StandardOptions).runner or "direct"
        self.name = named.rpartition(".")[2].lower().removesuffix("runner")
        if not self.is_local:
            try:
                create_runner(named)
            except (ValueError, ImportError) as error:
                raise UsageError(f"cannot use that runner: {error}") from None

    @property
    def is_local(self) -> bool:
        return self.name in _LOCAL_RUNNERS

    @property
    def is_dataflow(self) -> bool:
        return self.name == "dataflow"

    @property
    def is_dry_run(self) -> bool:
        return self.is_dataflow and bool(self._options.view_as(TestOptions).dry_run)

    @property
    def is_rehearsal(self) -> bool:
        """Whether Dataflow is asked only for a dry run or a template, so that no job starts."""
        template = self._options.view_as(GoogleCloudOptions).template_location
        return self.is_dry_run or (self.is_dataflow and bool(template))

    @property
    def is_update(self) -> bool:
        """Whether the job is to replace one that is running on Dataflow."""
        return self.is_dataflow and bool(self._options.view_as(GoogleCloudOptions).update)

    def with_flags(self, *flags: str, by_default: bool = False) -> "Runner":
        """The flags win over the user's, unless they are only `by_default`."""
        runner = Runner([*flags, *self._beam_args] if by_default else [*self._beam_args, *flags])
        runner._extras = self._extras
        return runner

    def require(self, *paths: str, extras: Iterable[str] = ()) -> None:
        """Notes what the workers must reach and install. Raises UsageError if they cannot."""
        self._extras |= {*extras, *filter(None, map(extra_for, paths))}
        if self.is_dataflow and not self.is_rehearsal:  # Its workers have disks of their own.
            for path in (path for path in paths if not is_url(path)):
                raise UsageError(f"Dataflow's workers cannot reach {path}: use a gs:// URL")

    @contextmanager
    def running(self, python_seconds: float = 0, *, wait: bool = True) -> Iterator[beam.Pipeline]:
        """A pipeline to build, which runs to its end on leaving the block."""
        with ExitStack() as stack:
            if not self.is_local:
                stack.enter_context(_explaining_withheld_keys(self.storage.access))
            stack.enter_context(LOOPBACK_ONLY.applied())
            stack.enter_context(_our_errors())
            if self.storage.access.no_auth or os.environ.get("STORAGE_EMULATOR_HOST"):
                stack.enter_context(NO_GOOGLE_CREDENTIALS.applied())
            yield stack.enter_context(
                running_locally(self._beam_args, python_seconds)
                if self.is_local
                else self._running_elsewhere(wait)
            )

    @contextmanager
    def _running_elsewhere(self, wait: bool) -> Iterator[beam.Pipeline]:
        with tempfile.TemporaryDirectory(prefix="xfleet-") as scratch, _keys_at_hand(self.storage):
            stage_xfleet(self._options, scratch, self._extras)
            try:
                pipeline = beam.Pipeline(options=self._options)
            except ValueError as error:
                raise UsageError(" ".join(str(error).split())) from None
            yield pipeline
            try:
                result = pipeline.run()
                if wait:
                    self._wait_for(result)
            except Exception as error:
                if isinstance(error, XfleetError) or _OUR_ERROR.search(str(error)):
                    raise
                last_line = str(error).strip().rpartition("\n")[2] or repr(error)
                raise XfleetError(
                    f"the job failed on {self.name}: {last_line} (XFLEET_DEBUG=1 shows more)"
                ) from error

    def _wait_for(self, result: PipelineResult) -> None:
        try:
            state = result.wait_until_finish()
        except BaseException as error:
            self.may_still_run = True
            with suppress(Exception):  # Ctrl-C may have reached the runner first.
                if isinstance(error, KeyboardInterrupt):
                    result.cancel()
                self.may_still_run = not PipelineState.is_terminal(result.state)
            raise
        if state in ("CANCELLED", "FAILED"):
            raise XfleetError(f"the job ended as {state}")


@contextmanager
def _keys_at_hand(storage: Storage) -> Iterator[None]:
    """For what Beam itself does in this process: staging files, and running LOOPBACK workers."""
    keys = {} if storage.access.reveal else storage.access.keys()
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN") if keys else ()
    before = {name: os.environ.pop(name) for name in names if name in os.environ}
    os.environ.update({name.upper(): key for name, key in keys.items()})
    try:
        yield
    finally:
        for name in keys:
            del os.environ[name.upper()]
        os.environ.update(before)


@contextmanager
def _explaining_withheld_keys(access: BucketAccess) -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        if access.reveal or not access.keys() or "credentials" not in str(error):
            raise
        raise StorageError(
            f"{error}. Keys that are given as flags never reach a cluster: give its workers their "
            "own, or use --aws_credentials_secret_manager"
        ) from error


@contextmanager
def _our_errors() -> Iterator[None]:
    """Digs a worker's XfleetError out of what Beam wraps it in."""
    try:
        yield
    except Exception as error:
        if isinstance(error, XfleetError):
            kind, message = type(error), str(error)
        elif found := _OUR_ERROR.findall(str(error)):
            kind, message = getattr(xfleet, found[-1][0], XfleetError), found[-1][1]
        else:
            raise
        raise kind(message.partition(" [while running")[0]) from error
