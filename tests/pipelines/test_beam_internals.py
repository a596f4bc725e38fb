import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import grpc
import pytest

from tests.support.commands import SAMPLE_PROFILE, query
from tests.support.waiting import is_listening
from xfleet.pipelines import Job, _beam_internals, run
from xfleet.pipelines._beam_internals import LOOPBACK_ONLY, Patch

PATCHES = {name: p for name, p in vars(_beam_internals).items() if isinstance(p, Patch)}


@pytest.mark.parametrize("name", PATCHES)
def test_each_patch_fits_this_beam(name):
    with PATCHES[name].applied():
        assert PATCHES[name].is_in_place


@contextmanager
def server_for_workers():
    """Opened as Beam opens one. Yields its port."""
    server = grpc.server(ThreadPoolExecutor(1))
    with LOOPBACK_ONLY.applied():
        port = server.add_insecure_port("[::]:0")
    server.start()
    try:
        yield port
    finally:
        server.stop(0).wait()


def test_a_server_for_workers_is_not_on_every_interface():
    with server_for_workers() as port:
        assert is_listening(port)
        socket.create_server(("127.0.0.2", port)).close()  # A server on all would hold this too.


def test_a_server_for_workers_takes_no_port_that_another_has_on_one_address_of_localhost():
    with ExitStack() as stack:
        others = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(250)]
        with suppress(OSError):  # Not every machine has IPv6.
            others += [
                stack.enter_context(socket.create_server(("::1", 0), family=socket.AF_INET6))
                for _ in range(250)
            ]
        taken = {other.getsockname()[1] for other in others}
        for _ in range(400):
            with server_for_workers() as port:
                assert port not in taken


def test_two_jobs_that_overlap_leave_beam_as_it_was(tmp_path, monkeypatch):
    import grpc._server
    from apache_beam.runners.worker.statesampler import StateSampler

    def state():
        listen, hook = grpc._server._Server.add_insecure_port, threading.excepthook
        return listen, hook, StateSampler.__init__.__defaults__

    from xfleet.pipelines._local import _supervise

    before, both_inside = state(), threading.Barrier(2, timeout=60)

    def supervise(*arguments, **options):
        both_inside.wait()
        assert state() != before
        _supervise(*arguments, **options)

    monkeypatch.setattr("xfleet.pipelines._local._supervise", supervise)
    with ThreadPoolExecutor(2) as pool:
        jobs = [Job([SAMPLE_PROFILE], tmp_path / name) for name in "ab"]
        assert [summary.files for summary in pool.map(run, jobs)] == [1, 1]
    assert state() == before


def test_the_job_runs_when_no_patch_fits(tmp_path, monkeypatch):
    for patch in PATCHES.values():
        monkeypatch.setattr(patch, "_owner", "Renamed")
    run(Job([SAMPLE_PROFILE], tmp_path))
    assert query(tmp_path, "SELECT count(*) FROM steps") == [(20,)]
