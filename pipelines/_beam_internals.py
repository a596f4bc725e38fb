"""Everything that reaches into Beam's internals, or gRPC's.

A patch is in place only while some pipeline of ours runs. If Beam has changed so that it does not
fit, it is skipped: the job is then slower or less discreet, but gives the same results.
"""

import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from operator import attrgetter
from typing import Any, TypeVar

from apache_beam.options.pipeline_options import PipelineOptions

Options = TypeVar("Options", bound=PipelineOptions)

_SAMPLING_MS = 10


class Patch:
    """Replaces one attribute for as long as anyone is inside `applied`."""

    def __init__(self, module: str, owner: str, name: str, change: Callable[[Any], Any]) -> None:
        """`change` makes the new value from the old. It raises ValueError if that is unexpected."""
        self._module, self._owner, self._name, self._change = module, owner, name, change
        self._lock = threading.Lock()
        self._users = 0
        self._undo: Callable[[], None] | None = None

    @property
    def is_in_place(self) -> bool:
        return self._undo is not None

    @contextmanager
    def applied(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._undo = self._apply()
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users and self._undo:
                    self._undo()
                    self._undo = None

    def _apply(self) -> Callable[[], None] | None:
        try:
            owner = attrgetter(self._owner)(import_module(self._module))
            usual = getattr(owner, self._name)
            setattr(owner, self._name, self._change(usual))
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            logging.getLogger("xfleet").info("Not patching %s: %r", self._module, error)
            return None
        return lambda: setattr(owner, self._name, usual)


def _listening_locally(listen: Callable[[Any, str], int]) -> Callable[[Any, str], int]:
    def listen_locally(server: Any, address: str) -> int:
        if address != "[::]:0":
            return listen(server, address.replace("[::]:", "localhost:"))
        # Localhost is two addresses. gRPC would pick a port that is free on one of them, and
        # workers that dial the other could reach some other program.
        with _port_free_on_every_address() as port:
            return listen(server, f"localhost:{port}")

    return listen_locally


@contextmanager
def _port_free_on_every_address() -> Iterator[int]:
    """Held, but not listened on, so that only a server that asks for it by number gets it."""
    family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
    with socket.socket(family) as holder:
        holder.bind(("", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield holder.getsockname()[1]


def _sampling_often(defaults: tuple[Any, ...]) -> tuple[int]:
    if defaults != (200,):
        raise ValueError(defaults)
    return (_SAMPLING_MS,)


def _without_running_mode(filters: list[Any]) -> list[Any]:
    return [*filters, lambda record: "direct_running_mode" not in str(record.msg)]


# Beam opens unauthenticated ports for its local workers on every interface.
LOOPBACK_ONLY = Patch("grpc._server", "_Server", "add_insecure_port", _listening_locally)
# Each local stage ends by waiting for Beam's sampling thread to wake, for up to 200 ms.
SHORT_SAMPLING = Patch(
    "apache_beam.runners.worker.statesampler",
    "StateSampler.__init__",
    "__defaults__",
    _sampling_often,
)
# Beam warns that workers "in memory" do not run side by side, but they do.
NO_FALSE_WARNING = Patch(
    "apache_beam.runners.portability.fn_api_runner.fn_runner",
    "_LOGGER",
    "filters",
    _without_running_mode,
)
# Beam's checks of a bucket heed neither --no_auth nor an emulator, and search for credentials.
NO_GOOGLE_CREDENTIALS = Patch(
    "apache_beam.internal.gcp.auth", "_Credentials", "_credentials_init", lambda _: True
)


class OptionsThatKeepViews(PipelineOptions):
    """Beam builds a parser for each view of its options, and asks for one at each type check."""

    def view_as(self, cls: type[Options]) -> Options:
        views: dict[type, Options] = self.__dict__.setdefault("_views", {})
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]


def add_flags_of_beam(parser: Any) -> None:
    """Beam has no public list of its flags. Its option groups each add theirs to a parser."""

    class Recorder:
        add_argument = add_value_provider_argument = staticmethod(parser.add_argument)
        add_mutually_exclusive_group = staticmethod(lambda: parser)

    for group in PipelineOptions.__subclasses__():
        if group.__module__.startswith("apache_beam.") and "_add_argparse_args" in vars(group):
            group._add_argparse_args(Recorder())
