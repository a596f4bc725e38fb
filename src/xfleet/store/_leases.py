"""Leases, which stand in for a lock in a bucket.

A job announces its lease, then looks for others: of two jobs, at least one sees the other. Renewing
a lease and revoking one that has run out are both conditional writes, so only one of them can win.
"""

import json
import os
import random
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from xfleet import StorageError, XfleetError
from xfleet.storage import FileInfo
from xfleet.store._folder import Folder, guarded

_LEASES = ".leases"
_LEASE = re.compile(r"\.leases/((workers-)?[0-9a-f]{32}|streaming)\.json")
_OF_A_PROCESS = re.compile(r"\.leases/[0-9a-f]{32}\.json")
_LEASE_SECONDS = 90
DETACHED_RENEWAL_SECONDS = 120
_DETACHED_SECONDS = 600  # Long enough for workers to start.
_REVOKED = b""


class FolderInUseError(XfleetError):
    """Another job holds the folder."""


class LeaseLostError(XfleetError):
    """This job no longer holds its folder, and must stop."""


@dataclass(frozen=True)
class _Lease:
    folder: Folder
    name: str
    machine: str = ""
    pid: int = 0

    def announce(self) -> None:
        self.folder.write_bytes(self.name, self._contents())

    def take(self) -> None:
        """Raises FolderInUseError, and leaves no lease, if another job has one that still holds."""
        self.announce()
        try:
            leases = {n: f for n, f in self.folder.files(_LEASES).items() if _LEASE.fullmatch(n)}
            now = leases.pop(self.name).modified  # By the bucket's clock.
            for name, file in leases.items():
                _revoke(self.folder, name, file, now)
            self.folder.delete(leases)
        except XfleetError:
            self.release()
            raise

    def renew(self, unless_younger_than: float = 0) -> bool:
        """False if it has been revoked or released."""
        storage = self.folder.storage
        while (file := storage.stat(self.folder.path(self.name))) and file.size:
            is_fresh = unless_younger_than and time.time() - file.modified < unless_younger_than
            if is_fresh or storage.replace(file, self._contents()):
                return True
        return False

    def release(self) -> None:
        self.folder.storage.delete([self.folder.path(self.name)])

    def lost(self) -> LeaseLostError:
        return LeaseLostError(
            f"this job lost its lease on {self.folder.root}, which another job may now be writing "
            "to, so it has stopped"
        )

    def _contents(self) -> bytes:
        """Never the same twice, since S3 knows a version by its contents."""
        return json.dumps(
            {"machine": self.machine, "pid": self.pid, "id": uuid.uuid4().hex}
        ).encode()


@contextmanager
def leased(folder: Folder) -> Iterator[None]:
    """Once the lease is lost, a write to the folder from this process raises LeaseLostError."""
    lease = _Lease(folder, f"{_LEASES}/{uuid.uuid4().hex}.json", _machine(), os.getpid())
    holder = _Holder(lease)
    lease.take()
    renewer = threading.Thread(target=holder.keep_renewed, daemon=True)
    renewer.start()
    try:
        with guarded(folder, holder.check):
            yield
        holder.check()
    finally:
        holder.has_ended.set()
        with suppress(StorageError):  # It then runs out by itself.
            lease.release()


class _Holder:
    def __init__(self, lease: _Lease) -> None:
        self.has_ended = threading.Event()
        self._lease, self._is_lost = lease, False
        self._renewed_at = time.time()  # The other clock stands still while a laptop sleeps.
        self._renewing = threading.Lock()

    def keep_renewed(self) -> None:
        while not (self.has_ended.wait(_LEASE_SECONDS / 4) or self._is_lost):
            with suppress(StorageError, OSError):  # `check` then tries, and raises it.
                self._renew(older_than=0)

    def check(self) -> None:
        """Nothing is written on a lease that may have run out, until it has been renewed."""
        if time.time() - self._renewed_at > _LEASE_SECONDS * 2 / 3:
            self._renew(older_than=_LEASE_SECONDS * 2 / 3)
        if self._is_lost:
            raise self._lease.lost()

    def _renew(self, older_than: float) -> None:
        with self._renewing:
            if not self._is_lost and (began := time.time()) - self._renewed_at >= older_than:
                self._is_lost = not self._lease.renew()
                self._renewed_at = began


@dataclass(frozen=True)
class WorkersLease(_Lease):
    """That of a job on a cluster. It can be pickled, and any worker can renew it."""

    name: str = field(default_factory=lambda: f"{_LEASES}/workers-{uuid.uuid4().hex}.json")

    @classmethod
    def of_streaming_job(cls, folder: Folder) -> "WorkersLease":
        """It has one name, so that an update of the job can go on with it."""
        return cls(folder, f"{_LEASES}/streaming.json")

    def hold(self) -> None:
        """Renews it if that is due, or else takes it, unless another job has the folder."""
        if not self.renew(unless_younger_than=DETACHED_RENEWAL_SECONDS / 2):
            self.take()

    def keep_renewed(self) -> None:
        """From this process. Raises LeaseLostError once it has been found to be gone."""
        if self not in _is_held:
            _is_held[self] = True
            threading.Thread(target=self._renew_until_gone, daemon=True).start()
        if not _is_held[self]:
            raise self.lost()

    def _renew_until_gone(self) -> None:
        while _is_held[self]:
            # At random, so that many workers do not write it in one second.
            time.sleep(DETACHED_RENEWAL_SECONDS * random.uniform(0.5, 1.5))
            with suppress(StorageError, OSError):
                _is_held[self] = self.renew(unless_younger_than=DETACHED_RENEWAL_SECONDS)


_is_held: dict[WorkersLease, bool] = {}


def _revoke(folder: Folder, name: str, file: FileInfo, now: float) -> None:
    """Raises FolderInUseError unless it has run out, or its holder is known to have ended."""
    lasts = _LEASE_SECONDS if _OF_A_PROCESS.fullmatch(name) else _DETACHED_SECONDS
    is_over = now - file.modified >= lasts or _has_ended(folder, name)
    if not is_over or (not folder.storage.replace(file, _REVOKED) and folder.size_of(name)):
        raise FolderInUseError(
            f"another xfleet job is writing to {folder.root}; "
            f"if it has ended, wait {lasts} s or delete {name} there"
        )


def _machine() -> str:
    """Where a process id means something. Containers may share a host's name and its address."""
    names = [socket.gethostname(), f"{uuid.getnode():x}"]
    with suppress(OSError):  # Only Linux has these, and only Linux needs them.
        names.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        names.append(os.readlink("/proc/self/ns/pid"))
    return "-".join(names)


def _has_ended(folder: Folder, lease: str) -> bool:
    try:
        holder = json.loads(folder.read(lease))
        if holder["machine"] == _machine():
            os.kill(holder["pid"], 0)
    except (FileNotFoundError, ProcessLookupError, ValueError):
        return True
    except PermissionError:
        pass  # Another user's process.
    return False
