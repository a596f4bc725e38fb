"""Keeps a second job out of a folder that one is writing to."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from xfleet.storage import is_url
from xfleet.store._folder import Folder
from xfleet.store._leases import FolderInUseError, leased


def exclusive(folder: Folder) -> AbstractContextManager[None]:
    """Holds the folder for this process. Raises FolderInUseError if another job has it."""
    return leased(folder) if is_url(folder.root) else _file_lock(folder)


@contextmanager
def _file_lock(folder: Folder) -> Iterator[None]:
    """The kernel lets go of it however the process ends."""
    os.makedirs(folder.root, exist_ok=True)
    with open(folder.path(".lock"), "ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FolderInUseError(f"another xfleet job is writing to {folder.root}") from None
        yield
