"""Keeps a second job out of a folder that one is writing to."""

import fcntl
import json
import os
import socket
import threading
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from xfleet._errors import StorageError, XfleetError
from xfleet._store.folder import Folder
from xfleet._store.storage import is_url

_LEASES = ".leases"
_LEASE_SECONDS = 90
DETACHED_RENEWAL_SECONDS = 120
_DETACHED = f"{_LEASES}/streaming.json"
_DETACHED_SECONDS = 600  # Long enough for workers to start.


def exclusive(folder: Folder) -> AbstractContextManager[None]:
    return _lease(folder) if is_url(folder.root) else _file_lock(folder)


def hold_for_detached_job(folder: Folder) -> None:
    folder.write_bytes(_DETACHED, json.dumps({"machine": "", "pid": 0}).encode())


def _refusal(folder: Folder, advice: str = "") -> XfleetError:
    return XfleetError(f"another xfleet job is writing to {folder.root}{advice}")


@contextmanager
def _file_lock(folder: Folder) -> Iterator[None]:
    """The kernel lets go of it however the process ends."""
    with open(folder.path(".lock"), "wb") as file:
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
        leases = {name: f for name, f in folder.files(_LEASES).items() if name.endswith(".json")}
        now = leases.pop(mine).modified  # By the bucket's clock.
        for name, file in leases.items():
            lasts = _DETACHED_SECONDS if name == _DETACHED else _LEASE_SECONDS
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
    except (FileNotFoundError, ProcessLookupError):
        return False
    except PermissionError:
        pass  # Another user's process.
    return True
