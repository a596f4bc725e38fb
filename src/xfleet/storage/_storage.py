"""Any path or URL, with retries."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import groupby
from typing import TypeVar

from xfleet import StorageError
from xfleet.storage._access import BucketAccess
from xfleet.storage._bucket import CONNECTIONS, Bucket
from xfleet.storage._disk import Disk
from xfleet.storage._patterns import Pattern, split_glob
from xfleet.storage._protocol import Backend, FileInfo, Unreadable, Writer
from xfleet.storage._retries import failure, retried

T = TypeVar("T")
R = TypeVar("R")

_DISK = Disk()
_LARGE_FILE_BYTES = 4 << 20
_PROCESS = re.compile(r"#process([1-9][0-9]{0,3})\Z")
_EXTRAS = {"gs": "gcp", "s3": "aws"}


def is_url(path: str) -> bool:
    return "://" in path


def place_of(path: str) -> str:
    """The bucket that a URL is in, such as `gs://logs`. Empty for the local disks."""
    return "/".join(path.split("/")[:3]) if is_url(path) else ""


def extra_for(path: str) -> str | None:
    """The extra of xfleet that it takes to reach a URL."""
    return _EXTRAS.get(path.partition("://")[0]) if is_url(path) else None


def absolute(path: str | os.PathLike[str]) -> str:
    """A path that means the same to a worker with another working directory."""
    path = os.fspath(path).removeprefix("file://")
    return path if is_url(path) else os.path.abspath(os.path.expanduser(path))


def process_path(path: str, number: int) -> str:
    """A file may hold several processes, each an input of its own. The first has its path."""
    return f"{path}#process{number}" if number else path


def process_in(path: str) -> int:
    """The `number` that a path was given by `process_path`."""
    return int(found[1]) if (found := _PROCESS.search(path)) else 0


def whole_file(path: str) -> str:
    """The path of the file that holds a process."""
    return _PROCESS.sub("", path) if "#" in path else path


def printable(path: str) -> str:
    """A path as valid text, even if the bytes of its name are not."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


def side_by_side(function: Callable[[T], R], items: Sequence[T], near: str) -> list[R]:
    """Maps a function that waits for storage: in threads, if the path `near` is in a bucket."""
    if len(items) < 2 or not is_url(near):
        return list(map(function, items))
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return list(pool.map(function, items))


@dataclass(frozen=True)
class Storage:
    """Reaches disks and buckets alike. It can be pickled, and shared between threads.

    An OSError from it is about one file, such as its absence. Any other failure has been tried
    again, and is a StorageError. A `process_path` is read as its whole file.
    """

    access: BucketAccess = field(default_factory=BucketAccess)

    @classmethod
    def from_flags(cls, flags: Sequence[str]) -> "Storage":
        return cls(BucketAccess.from_flags(flags))

    def identity(self, path: str) -> str:
        """The one name of a file that may be reached by several."""
        return path if is_url(path) else os.path.realpath(path)

    def identities(self, paths: Iterable[str]) -> Iterator[str]:
        """The same for many files, looking at each folder once."""
        of_folder = functools.cache(self.identity)
        for path in paths:
            if is_url(path) or os.path.islink(path):
                yield self.identity(path)
            else:
                folder, name = os.path.split(path)
                yield os.path.join(of_folder(folder), name)

    def stat(self, path: str) -> FileInfo | None:
        """None unless there is a regular file at `path`."""
        whole = whole_file(path)
        file = retried(lambda: self._backend(path).stat(whole), f"look at {whole}")
        return file._replace(path=path) if file and whole != path else file

    def is_folder(self, path: str) -> bool:
        return retried(lambda: self._backend(path).is_folder(path), f"list {path}")

    def pattern(self, path: str) -> Pattern:
        """What a user means by a folder or a glob."""
        return split_glob(path, self.is_folder)

    def search(self, pattern: Pattern) -> list[FileInfo | Unreadable]:
        """The files that a pattern takes, and the places where it could not look."""
        backend = self._backend(pattern.root)
        return retried(lambda: list(backend.find(pattern)), f"list {pattern.root}")

    def walk(self, folder: str) -> list[FileInfo]:
        """Every file below a folder. It is an error if any might be left out."""
        files = []
        for each in self.search(Pattern(folder)):
            if isinstance(each, Unreadable):
                raise StorageError(f"cannot list {each.path}: {each.reason}")
            files.append(each)
        return files

    def read(self, path: str, size: int | None = None, *, start: int = 0) -> bytes:
        """All of a file from `start`, or at most `size` bytes."""
        path = whole_file(path)
        return retried(lambda: self._backend(path).read(path, start, size), f"read {path}")

    def view(self, path: str, size: int) -> memoryview:
        """All of a file of about that size. If it is large, this is quicker than `read`."""
        if is_url(path) or size < _LARGE_FILE_BYTES:
            return memoryview(self.read(path))
        return retried(lambda: _DISK.view(whole_file(path)), f"read {path}")

    def write(self, path: str, writer: Writer, *, durable: bool = False) -> int:
        """Makes the file appear whole or not at all, and returns its size.

        `writer` may be called again. A `durable` file also survives the loss of power.
        """
        return _written(lambda: self._backend(path).write(path, writer, durable), path)

    def write_once(self, path: str, data: bytes) -> None:
        """Durably, unless a file of that size is there. Losing a race to write it is success.

        Cloud Storage takes one write of an object a second, so each try begins with a look.
        """
        backend = self._backend(path)

        def write_if_absent() -> None:
            if not (there := backend.stat(path)) or there.size != len(data):
                backend.write(path, lambda file: file.write(data), True)

        _written(write_if_absent, path)

    def replace(self, file: FileInfo, data: bytes) -> bool:
        """In a bucket. False if the object has changed since it was `file`, even by a lost try."""
        bucket = self._backend(file.path)
        assert isinstance(bucket, Bucket)
        return _written(lambda: bucket.replace(file, data), file.path)

    def delete(self, paths: Iterable[str]) -> None:
        """In their order, and in as few requests as there can be."""
        for _, group in groupby(paths, place_of):
            some = list(group)
            delete = functools.partial(self._backend(some[0]).delete, some)
            try:
                retried(delete, f"delete {some[0]}")
            except OSError as error:
                raise failure(f"delete {error.filename}", error) from error

    def _backend(self, path: str) -> Backend:
        if not is_url(path):
            return _DISK
        return _bucket(place_of(path), self.access, os.environ.get("STORAGE_EMULATOR_HOST"))


def _written(write: Callable[[], R], path: str) -> R:
    try:
        return retried(write, f"write {path}")
    except OSError as error:
        raise failure(f"write {path}", error) from error


@functools.cache
def _bucket(url: str, access: BucketAccess, emulator: str | None) -> Backend:
    """One client a process, since making one takes longer than a request."""
    scheme = url.partition("://")[0]
    try:
        if scheme == "gs":
            from xfleet.storage._gcs import GcsBucket

            return GcsBucket(url, access)
        if scheme == "s3":
            from xfleet.storage._s3 import S3Bucket

            return S3Bucket(url, access)
    except ImportError as error:
        extra = extra_for(url)
        raise StorageError(f"{scheme}:// needs xfleet's `{extra}` extra: install it") from error
    raise StorageError(f"cannot reach {url}: xfleet reads gs:// and s3:// URLs")
