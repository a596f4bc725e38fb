"""Keeps a second job out of a folder that one is writing to."""

import fcntl
import json
import os
import random
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field

from xfleet import StorageError, XfleetError
from xfleet.storage import is_url
from xfleet.store._folder import Folder

_LEASES = ".leases"
_LEASE = re.compile(r"\.leases/((workers-)?[0-9a-f]{32}|streaming)\.json")
_OF_A_PROCESS = re.compile(r"\.leases/[0-9a-f]{32}\.json")
_LEASE_SECONDS = 90
DETACHED_RENEWAL_SECONDS = 120
_DETACHED = f"{_LEASES}/streaming.json"
_DETACHED_SECONDS = 600  # Long enough for workers to start.
_NO_PROCESS = b'{"machine": "", "pid": 0}'


class FolderInUseError(XfleetError):
    """Another job holds the folder."""


def exclusive(folder: Folder) -> AbstractContextManager[None]:
    return _lease(folder) if is_url(folder.root) else _file_lock(folder)


def hold_for_detached_job(folder: Folder) -> None:
    WorkersLease(folder, _DETACHED).take()


@dataclass(frozen=True)
class WorkersLease:
    """That of a job on a cluster, in a bucket. It can be pickled, and any worker can renew it."""

    folder: Folder
    name: str = field(default_factory=lambda: f"{_LEASES}/workers-{uuid.uuid4().hex}.json")

    def take(self) -> None:
        self.folder.write_bytes(self.name, _NO_PROCESS)

    def release(self) -> None:
        self.folder.delete([self.name])

    def keep_renewed(self) -> None:
        """From this process, until someone releases it."""
        if self not in _being_renewed:
            _being_renewed.add(self)
            threading.Thread(target=self._renew, daemon=True).start()

    def _renew(self) -> None:
        while True:
            # At random, so that many workers do not write it in one second.
            time.sleep(DETACHED_RENEWAL_SECONDS * random.uniform(0.5, 1.5))
            with suppress(StorageError, OSError):
                if (file := self.folder.storage.stat(self.folder.path(self.name))) is None:
                    _being_renewed.discard(self)
                    return
                if time.time() - file.modified > DETACHED_RENEWAL_SECONDS:  # Else another has.
                    self.take()


_being_renewed: set[WorkersLease] = set()


def _refusal(folder: Folder, advice: str = "") -> FolderInUseError:
    return FolderInUseError(f"another xfleet job is writing to {folder.root}{advice}")


@contextmanager
def _file_lock(folder: Folder) -> Iterator[None]:
    """The kernel lets go of it however the process ends."""
    os.makedirs(folder.root, exist_ok=True)
    with open(folder.path(".lock"), "ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _refusal(folder) from None
        yield


@contextmanager
def _lease(folder: Folder) -> Iterator[None]:
    """Buckets have no locks. Announce, then look: of two jobs, at least one sees the other."""
    mine = f"{_LEASES}/{uuid.uuid4().hex}.json"
    holder = json.dumps({"machine": _machine(), "pid": os.getpid()}).encode()
    released = threading.Event()

    def renew() -> None:
        while not released.wait(_LEASE_SECONDS / 4):
            with suppress(StorageError):
                folder.write_bytes(mine, holder)

    folder.write_bytes(mine, holder)
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        leases = {name: f for name, f in folder.files(_LEASES).items() if _LEASE.fullmatch(name)}
        now = leases.pop(mine).modified  # By the bucket's clock.
        for name, file in leases.items():
            lasts = _LEASE_SECONDS if _OF_A_PROCESS.fullmatch(name) else _DETACHED_SECONDS
            if now - file.modified < lasts and _may_be_alive(folder, name):
                raise _refusal(folder, f"; if it has ended, wait {lasts} s or delete {name} there")
        folder.delete(leases)
        yield
    finally:
        released.set()
        renewer.join()
        folder.delete([mine])


def _machine() -> str:
    return f"{socket.gethostname()}-{uuid.getnode():x}"


def _may_be_alive(folder: Folder, lease: str) -> bool:
    try:
        holder = json.loads(folder.read(lease))
        if holder["machine"] == _machine():
            os.kill(holder["pid"], 0)
    except (FileNotFoundError, ProcessLookupError, ValueError):
        return False
    except PermissionError:
        pass  # Another user's process.
    return True
