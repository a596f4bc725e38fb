"""Files on a local disk. `xfleet.transforms._buckets` adds URLs, through Beam.

Local paths stay clear of Beam so that queries start at once, and because its local file system
reads brackets in a name as a pattern.
"""

import errno
import fnmatch
import functools
import glob
import os
import re
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO, NamedTuple, TypeVar

import tenacity

from xfleet._errors import StorageError, XfleetError

T = TypeVar("T")
Writer = Callable[[IO[bytes]], object]

TEMPORARY_PREFIX = ".xfleet-tmp-"
_WILDCARDS = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_LASTING_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.ENAMETOOLONG}
_ABOUT_THE_FILE = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)


class FileInfo(NamedTuple):
    path: str
    size: int
    modified: float
    fingerprint: str  # Changes whenever the content may have.


def is_url(path: str) -> bool:
    return "://" in path


def retried(action: Callable[[], T], description: str) -> T:
    """Runs `action` again after an OSError that may pass, and raises StorageError if it does not.

    An error that is about the file itself, such as its absence, comes through as it is.
    """
    try:
        try:
            return action()  # Setting up the retries costs more than most local calls.
        except OSError as error:
            if not _may_pass(error):
                raise
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
            wait=tenacity.wait_exponential(multiplier=0.2),
            stop=tenacity.stop_after_attempt(6),
            reraise=True,
        )(action)
    except _ABOUT_THE_FILE:
        raise
    except OSError as error:
        raise StorageError(f"cannot {description}: {error.strerror or error}") from error


def _may_pass(error: BaseException) -> bool:
    return (
        isinstance(error, OSError)
        and not isinstance(error, (*_ABOUT_THE_FILE, FileExistsError))
        and error.errno not in _LASTING_ERRORS
    )


def temporary_name(path: str) -> str:
    return f"{os.path.dirname(path)}/{TEMPORARY_PREFIX}{uuid.uuid4().hex}"


def _one_character(token: str) -> str:
    return fnmatch.translate(token).removesuffix(r"\Z").removesuffix(r"\z")


class Storage:
    def identity(self, path: str) -> str:
        """The one name of a file that may be reached by several."""
        if is_url(path):
            raise XfleetError(f"{path} is a URL, and this storage is a local disk")
        return os.path.realpath(path)

    def identities(self, paths: Iterable[str]) -> Iterator[str]:
        """The same for many files, looking at each folder once."""
        of_folder = functools.cache(self.identity)
        for path in paths:
            folder, name = os.path.split(path)
            yield (
                self.identity(path)
                if os.path.islink(path)
                else os.path.join(of_folder(folder), name)
            )

    def stat(self, path: str) -> FileInfo | None:
        """None unless there is a regular file at `path`."""
        try:
            found = retried(lambda: os.stat(path), f"look at {path}")
        except _ABOUT_THE_FILE:
            return None
        if not stat.S_ISREG(found.st_mode):
            return None
        # ctime gives away a copy that kept the size and restored the mtime.
        fingerprint = f"{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}"
        return FileInfo(path, found.st_size, found.st_ctime, fingerprint)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def walk(self, folder: str) -> Iterator[FileInfo]:
        """Every file below a folder. Links are followed, each folder once."""
        seen = set()
        for parent, folders, names in os.walk(folder, followlinks=True):
            if (real := os.path.realpath(parent)) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders.sort()
            yield from filter(None, (self.stat(f"{parent}/{name}") for name in sorted(names)))

    def match(self, pattern: str) -> Iterator[FileInfo]:
        """The files that match a glob, and those below the folders that do."""
        for path in sorted(glob.glob(pattern, recursive=True)):
            yield from filter(None, [self.stat(path)])
            yield from self.walk(path.rstrip("/"))

    def matches(self, pattern: str, path: str) -> bool:
        """Whether a glob matches a path, or a folder above it."""
        tokens = re.findall(r"\*\*/?|\[!?]?[^]]*]|.", pattern.rstrip("/"), re.DOTALL)
        regex = "".join(_WILDCARDS.get(token) or _one_character(token) for token in tokens)
        return re.fullmatch(f"{regex}(/.*)?", path, re.DOTALL) is not None

    def open(self, path: str) -> IO[bytes]:
        return open(path, "rb")

    def read(self, path: str, size: int = -1) -> bytes:
        # Not mapped: a file that is truncated while mapped would kill the process.
        def read() -> bytes:
            with self.open(path) as file:
                return file.read(size)

        return retried(read, f"read {path}")

    def write(self, path: str, writer: Writer, *, durable: bool = False) -> int:
        """Makes the file appear whole or not at all, and returns its size."""
        try:
            return retried(lambda: self._write(path, writer, durable), f"write {path}")
        except _ABOUT_THE_FILE as error:
            raise StorageError(f"cannot write {path}: {error.strerror or error}") from error

    def _write(self, path: str, writer: Writer, durable: bool) -> int:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        temporary = temporary_name(path)
        try:
            with open(temporary, "wb") as file:
                writer(file)
                size = file.tell()
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            os.replace(temporary, path)
        except BaseException:
            self.delete([temporary])
            raise
        return size

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            with suppress(FileNotFoundError):
                os.remove(path)
