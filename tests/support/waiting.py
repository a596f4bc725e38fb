"""Servers and jobs that run beside a test."""

import contextlib
import os
import signal
import socket
import subprocess
import time

from tests.support.commands import COMMAND, query
from xfleet import XfleetError


def eventually(condition, seconds=90):
    """The limit only ends a test that would hang. It is no measure of speed."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return result


def files_in(output):
    """Each input's name and status."""
    try:
        return dict(query(output, "SELECT parse_filename(path), status FROM files"))
    except XfleetError:
        return {}


@contextlib.contextmanager
def reserved_port():
    """For a server that is slow to start: no one else is given the port in the meantime."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield holder.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def background(*command, **options):
    process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def watching(*arguments, **options):
    return background(*COMMAND, "watch", *arguments, **options)
