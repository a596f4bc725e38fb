"""Makes Beam behave like part of a command."""

import logging
import os
import threading
import warnings
from collections.abc import Iterable

from xfleet.cli._console import is_debugging
from xfleet.hidden_modules import hide

_OPTIONAL_TO_BEAM = [
    "apache_beam.io.gcp.bigquery",
    "apitools",
    "boto3",
    "bson",
    "google.api_core",
    "google.auth",
    "google.cloud",
    "pymongo",
]

owns_the_process = False


def quiet_beam() -> None:
    """Beam logs a failure with its traceback, and then raises it. We report it once."""
    if is_debugging():
        logging.basicConfig(level=logging.INFO)
        return
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    logging.getLogger().addHandler(logging.NullHandler())
    warnings.simplefilter("ignore")
    threading.excepthook = lambda failure: None  # Its gRPC threads, when a job is cut short.


def hide_cloud_clients(settings: Iterable[str]) -> None:
    """Beam imports every client that is installed, which is half the start-up of a local job."""
    if owns_the_process and not any("://" in word or "runner" in word for word in settings):
        hide(_OPTIONAL_TO_BEAM)
