"""What the two kinds of bucket have in common."""

import errno
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, NamedTuple

from xfleet import StorageError
from xfleet.storage._patterns import Pattern
from xfleet.storage._protocol import FileInfo, Writer
from xfleet.storage._retries import BusyError, retried

CONNECTIONS = 10  # As many as both clients keep open.
TIMEOUT_SECONDS = 60
PAGE_SIZE = 1000
_SPOOLED_IN_MEMORY = 8 << 20
_RANGE_PAST_THE_END = 416
_HAS_CHANGED = (404, 409, 412)  # S3 answers 409 to the loser of two writes at once.


class Page(NamedTuple):
    files: list[FileInfo]
    next_token: str | None


class Bucket(ABC):
    """One bucket as a `Backend`. A subclass makes each request with its cloud's own client."""

    deletes_a_request: int

    def __init__(self, url: str) -> None:
        self.url = url
        self.name = url.partition("://")[2]

    @abstractmethod
    def head_object(self, key: str) -> FileInfo | None: ...

    @abstractmethod
    def list_page(self, prefix: str, most: int, token: str | None) -> Page: ...

    @abstractmethod
    def get_object(self, key: str, start: int, last: int | None) -> bytes: ...

    @abstractmethod
    def put_object(self, key: str, file: IO[bytes], size: int) -> None: ...

    @abstractmethod
    def replace_object(self, key: str, fingerprint: str, data: bytes) -> None:
        """Only if it still has the generation or ETag of that fingerprint."""

    @abstractmethod
    def delete_objects(self, keys: Sequence[str]) -> None: ...

    @abstractmethod
    def status_of(self, error: Exception) -> int | None:
        """The HTTP status that a client's error amounts to. 401 is any lack of credentials."""

    def stat(self, path: str) -> FileInfo | None:
        key = self._key(path)
        if not key or key.endswith("/"):
            return None
        try:
            with self._as_os_errors(path):
                return self.head_object(key)
        except FileNotFoundError:
            return None

    def is_folder(self, path: str) -> bool:
        with self._as_os_errors(path, is_listing=True):
            page = self.list_page(self._key(f"{path.rstrip('/')}/"), 1, None)
        return bool(page.files or page.next_token)

    def find(self, pattern: Pattern) -> Iterator[FileInfo]:
        """Each page is tried again by itself, or a long listing would seldom get to its end."""

        def next_page() -> Page:
            with self._as_os_errors(pattern.root, is_listing=True):
                return self.list_page(self._key(pattern.prefix), PAGE_SIZE, token)

        token = None
        while True:
            files, token = retried(next_page, f"list {pattern.root}")
            # The marker of a folder never matches.
            yield from (file for file in files if pattern.matches(file.path))
            if token is None:
                return

    def read(self, path: str, start: int, size: int | None) -> bytes:
        if size == 0:
            return b""
        with self._as_os_errors(path):
            try:
                return self.get_object(self._key(path), start, size and start + size - 1)
            except Exception as error:
                if self.status_of(error) == _RANGE_PAST_THE_END:
                    return b""
                raise

    def write(self, path: str, writer: Writer, durable: bool) -> int:
        # Nothing is sent until the writer is done, so a failure half way leaves no object.
        with tempfile.SpooledTemporaryFile(_SPOOLED_IN_MEMORY) as file:
            writer(file)
            size = file.tell()
            file.seek(0)
            with self._as_os_errors(path):
                self.put_object(self._key(path), file, size)
        return size

    def replace(self, file: FileInfo, data: bytes) -> bool:
        """False, with nothing written, if the object has changed or gone since it was `file`."""
        with self._as_os_errors(file.path):
            try:
                self.replace_object(self._key(file.path), file.fingerprint, data)
            except Exception as error:
                if self.status_of(error) in _HAS_CHANGED:
                    return False
                raise
        return True

    def delete(self, paths: Sequence[str]) -> None:
        """Each request is tried again by itself."""
        for at in range(0, len(paths), self.deletes_a_request):
            batch = paths[at : at + self.deletes_a_request]
            # A batch tells only of one object that is gone, so then the others are in doubt.
            if not self._delete(batch) and len(batch) > 1:
                for path in batch:
                    self._delete([path])

    def _delete(self, paths: Sequence[str]) -> bool:
        def request() -> None:
            with self._as_os_errors(paths[0]):
                self.delete_objects([*map(self._key, paths)])

        try:
            retried(request, f"delete {paths[0]}")
        except FileNotFoundError:
            return False
        return True

    def _key(self, path: str) -> str:
        return path[len(self.url) + 1 :]

    @contextmanager
    def _as_os_errors(self, url: str, *, is_listing: bool = False) -> Iterator[None]:
        """Sorts the clients' many exceptions into: hopeless, about one object, and passing."""
        try:
            yield
        except (StorageError, MemoryError):
            raise
        except Exception as error:
            status, message = self.status_of(error), " ".join(str(error).split())
            if status == 401 or (status == 403 and is_listing):
                raise StorageError(f"no credentials give access to {url}: {message}") from error
            if status == 404 and is_listing:
                raise StorageError(f"there is no bucket {self.url}") from error
            if status == 403 or (status == 400 and "encrypt" in message.lower()):  # For its key.
                raise PermissionError(errno.EACCES, message, url) from error
            if status == 404:
                raise FileNotFoundError(errno.ENOENT, "No such object", url) from error
            is_busy = status is not None and (status == 429 or status >= 500)
            raise (BusyError if is_busy else OSError)(message) from error
