"""Who holds a folder in a bucket."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import apache_beam as beam
import pytest

from tests.support.buckets import bucket_folder
from tests.support.commands import xfleet
from tests.support.waiting import eventually
from xfleet.store import FolderInUseError, LeaseLostError, WorkersLease, _leases, exclusive
from xfleet.transforms import UnderLease

TAKE = """
import sys
from tests.support.buckets import bucket_folder
from xfleet.store import exclusive
with exclusive(bucket_folder(sys.argv[1], sys.argv[2:])):
    pass
"""


def leases(folder):
    return folder.files(".leases")


def test_a_container_with_the_same_host_name_does_not_take_a_live_lease(s3):
    root, flags = s3
    container = ["unshare", "--map-root-user", "--pid", "--fork"]
    with exclusive(bucket_folder(root, flags)):
        command = [*container, sys.executable, "-c", TAKE, root, *flags]
        done = subprocess.run(command, capture_output=True, text=True)
    assert "another xfleet job is writing" in done.stderr


def test_the_lease_of_a_process_that_has_ended_here_is_taken_at_once(bucket):
    (ended := subprocess.Popen(["true"])).wait()
    holder = json.dumps({"machine": _leases._machine(), "pid": ended.pid})
    bucket.folder.write_bytes(old := f".leases/{'0' * 32}.json", holder.encode())
    with exclusive(bucket.folder):
        assert old not in leases(bucket.folder)


def test_a_holder_that_was_cut_off_goes_on_only_if_nobody_took_its_place(bucket, monkeypatch):
    now, later = time.time, lambda: now() + 100
    with exclusive(bucket.folder), monkeypatch.context() as patch:
        before = leases(bucket.folder)
        patch.setattr(_leases, "time", SimpleNamespace(time=later))
        bucket.folder.write_bytes("kept", b"")
        assert leases(bucket.folder).keys() == before.keys() and leases(bucket.folder) != before

    with pytest.raises(LeaseLostError), exclusive(bucket.folder):
        ((name, file),) = leases(bucket.folder).items()
        _leases._revoke(bucket.folder, name, file, now=file.modified + 90)
        monkeypatch.setattr(_leases, "time", SimpleNamespace(time=later))
        bucket.folder.write_bytes("refused", b"")
    assert (bucket.folder.size_of("refused"), leases(bucket.folder)) == (None, {})


def test_of_a_renewal_and_a_revocation_only_the_first_wins(s3):
    lease = WorkersLease(folder := bucket_folder(*s3))
    lease.announce()
    seen = leases(folder)[lease.name]
    assert lease.renew()
    with pytest.raises(FolderInUseError):
        _leases._revoke(folder, lease.name, seen, now=seen.modified + 600)

    seen = leases(folder)[lease.name]
    _leases._revoke(folder, lease.name, seen, now=seen.modified + 600)
    assert (folder.storage.replace(seen, b"late"), lease.renew()) == (False, False)
    lease.release()
    assert (folder.storage.replace(seen, b"late"), leases(folder)) == (False, {})


@pytest.mark.parametrize("bucket", ["gcs"], indirect=True)
def test_cloud_storage_is_told_the_generation(bucket):
    """Its emulator ignores the condition."""
    bucket.folder.write_bytes("x", b"1")
    file = bucket.folder.storage.stat(bucket.folder.path("x"))
    condition = f"ifGenerationMatch={file.fingerprint.partition(':g')[2]}"
    with bucket.spoiled(lambda _, path: 412 if condition in path else None):
        assert not bucket.folder.storage.replace(file, b"2")


def test_a_watch_that_loses_its_lease_stops(s3, tmp_path, monkeypatch):
    root, flags = s3
    monkeypatch.setattr(_leases, "_LEASE_SECONDS", 1)
    folder = bucket_folder(root, flags)

    def take_it_away():
        eventually(lambda: folder.size_of("FORMAT"))
        folder.storage.delete([file.path for file in leases(folder).values()])

    with ThreadPoolExecutor(1) as rival:
        rival.submit(take_it_away)
        ran = xfleet("watch", tmp_path, "--output", root, *flags)
    assert (ran.status, "lost its lease" in ran.err, leases(folder)) == (1, True, {})


def test_workers_hold_the_folder_with_no_launcher_and_stop_if_they_lose_it(s3, monkeypatch):
    monkeypatch.setattr(_leases, "DETACHED_RENEWAL_SECONDS", 0.1)
    lease = WorkersLease(folder := bucket_folder(*s3))
    lease.announce()
    at_first = leases(folder)
    lease.keep_renewed()
    eventually(lambda: leases(folder) != at_first)
    with pytest.raises(FolderInUseError, match="wait 600 s"), exclusive(folder):
        pass

    lease.release()
    with pytest.raises(LeaseLostError):
        eventually(lease.keep_renewed)
    assert leases(folder) == {}


def test_a_job_from_a_template_is_refused_a_folder_that_is_held(gcs):
    def run_template():
        with beam.Pipeline("FnApiRunner") as pipeline:
            pipeline | beam.Create([1]) | UnderLease(gcs[0], None, beam.Map(str))

    folder = bucket_folder(*gcs)
    with exclusive(folder):
        for start in (run_template, WorkersLease.of_streaming_job(folder).hold):
            with pytest.raises(Exception, match="another xfleet job"):
                start()
            assert len(leases(folder)) == 1
    run_template()
    assert leases(folder) == {}


def test_ticks_that_have_piled_up_write_the_lease_once(bucket):
    asked = []
    with bucket.spoiled(lambda method, _: asked.append(method)) as flags:
        lease = WorkersLease.of_streaming_job(bucket_folder(bucket.root, flags))
        for _ in range(5):
            lease.hold()
    assert sum(method in ("PUT", "POST") for method in asked) == 1
