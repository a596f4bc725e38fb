"""Files on a local disk."""

import errno
import os
import stat
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import attrgetter

from xfleet.storage._patterns import Pattern, Progress
from xfleet.storage._protocol import FileInfo, Unreadable, Writer

TEMPORARY_PREFIX = ".xfleet-tmp-"
_ABSENT = (FileNotFoundError, NotADirectoryError)
_UNREADABLE = {errno.EACCES, errno.EPERM, errno.ELOOP, errno.ENAMETOOLONG}


class Disk:
    def stat(self, path: str) -> FileInfo | None:
        try:
            found = os.stat(path)
        except _ABSENT:
            return None
        if not stat.S_ISREG(found.st_mode):
            return None
        # ctime gives away a copy that kept the size and restored the mtime.
        fingerprint = f"{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}"
        return FileInfo(path, found.st_size, found.st_ctime, fingerprint)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def find(self, pattern: Pattern) -> Iterator[FileInfo | Unreadable]:
        """A folder's files come before its folders. Links are followed, each folder once."""
        seen: set[tuple[int, int, Progress]] = set()
        pending = [(pattern.root, pattern.start)]
        while pending:
            folder, progress = pending.pop()
            try:
                about = os.stat(f"{folder}/")
                if (visit := (about.st_dev, about.st_ino, progress)) in seen:
                    continue
                seen.add(visit)
                with os.scandir(f"{folder}/") as listing:
                    entries = sorted(listing, key=attrgetter("name"))
            except _ABSENT:
                continue
            except OSError as error:
                yield _unreadable(folder, error, is_folder=True)
                continue
            below = []
            takes_all = pattern.is_matched(progress)
            for entry in entries:
                if not (further := progress if takes_all else pattern.after(progress, entry.name)):
                    continue
                if _is_folder(entry):
                    below.append((entry.path, further))
                elif (takes_all or pattern.is_matched(further)) and pattern.wanted(entry.name):
                    try:
                        if file := self.stat(entry.path):
                            yield file
                    except OSError as error:
                        yield _unreadable(entry.path, error, is_folder=False)
            pending += reversed(below)

    def read(self, path: str, start: int, size: int | None) -> bytes:
        # Not mapped: a file that is truncated while mapped would kill the process.
        # Each question put to the system shows when there are thousands of small files.
        with open(path, "rb", buffering=0 if size is None else -1) as file:
            if start:
                file.seek(start)
            return file.read(-1 if size is None else size)

    def view(self, path: str) -> memoryview:
        """All of a large file. NumPy asks for huge pages, which fill three times as fast."""
        import numpy as np  # Not at the top, where it would slow `--help`.

        with open(path, "rb") as file:
            data = np.empty(os.fstat(file.fileno()).st_size, np.uint8).data
            return data[: file.readinto(data)]

    def write(self, path: str, writer: Writer, durable: bool) -> int:
        folder = os.path.dirname(path)
        os.makedirs(folder, exist_ok=True)
        temporary = f"{folder}/{TEMPORARY_PREFIX}{uuid.uuid4().hex}"
        try:
            with open(temporary, "wb") as file:
                writer(file)
                size = file.tell()
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            os.replace(temporary, path)
        except FileNotFoundError as error:  # Another process has cleared up, so try again.
            raise OSError(errno.EAGAIN, error.strerror) from error
        except BaseException:
            self.delete([temporary])
            raise
        return size

    def delete(self, paths: Sequence[str]) -> None:
        for path in paths:
            with suppress(*_ABSENT):
                os.remove(path)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that loops, or leads where we may not go.
        return False


def _unreadable(path: str, error: OSError, *, is_folder: bool) -> Unreadable:
    if error.errno not in _UNREADABLE:
        raise error
    return Unreadable(path, error.strerror or str(error), is_folder)
