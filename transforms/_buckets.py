"""Storage that reaches URLs through Beam's file systems, and local paths directly."""

import glob
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO, TypeVar

from apache_beam.io.filesystem import BeamIOError, CompressionTypes, FileMetadata, FileSystem
from apache_beam.io.filesystems import FileSystems

from xfleet._errors import StorageError
from xfleet._store.folder import Folder
from xfleet._store.storage import FileInfo, Storage, Writer, is_url, retried, temporary_name
from xfleet.transforms._clients import prepare_client

T = TypeVar("T")

_EXTRAS = {"gs": "gcp", "s3": "aws"}
_NO_CREDENTIALS = re.compile(r"credentials|anonymous caller|AccessDenied|InvalidAccessKey", re.I)


class AnyStorage(Storage):
    def identity(self, path: str) -> str:
        return path if is_url(path) else super().identity(path)

    def stat(self, path: str) -> FileInfo | None:
        if not is_url(path):
            return super().stat(path)
        if path.endswith("/") or path.count("/") < 3:
            return None
        # A listing, so that a file has the same fingerprint however it was found.
        return _remotely("look at", path, lambda: _first(path, lambda found: found == path))

    def is_folder(self, path: str) -> bool:
        if not is_url(path):
            return super().is_folder(path)
        prefix = path.rstrip("/") + "/"
        return _remotely("list", path, lambda: _first(prefix, lambda found: True)) is not None

    def walk(self, folder: str) -> Iterator[FileInfo]:
        if not is_url(folder):
            return super().walk(folder)
        return iter(_remotely("list", folder, lambda: list(_list(f"{folder}/"))))

    def match(self, pattern: str) -> Iterator[FileInfo]:
        if not is_url(pattern):
            return super().match(pattern)
        prefix = re.split(r"[*?[]", pattern)[0]
        files = _remotely("list", prefix, lambda: list(_list(prefix)))
        return (file for file in files if self.matches(pattern, file.path))

    def open(self, path: str) -> IO[bytes]:
        if not is_url(path):
            return super().open(path)
        with _as_os_errors(path):
            file: IO[bytes] = _system(path).open(
                path, compression_type=CompressionTypes.UNCOMPRESSED
            )
            return file

    def read(self, path: str, size: int = -1) -> bytes:
        if not is_url(path):
            return super().read(path, size)

        def read() -> bytes:
            with self.open(path) as file:
                return file.read(size)

        return _remotely("read", path, read)

    def _write(self, path: str, writer: Writer, durable: bool) -> int:
        if not is_url(path):
            return super()._write(path, writer, durable)
        # Beam completes an upload when its stream is closed, even after a failure half way.
        temporary = temporary_name(path)
        with _as_os_errors(path):
            system = _system(path)
            with system.create(temporary, compression_type=CompressionTypes.UNCOMPRESSED) as file:
                writer(file)
                size: int = file.tell()
            system.rename([temporary], [path])
        return size

    def delete(self, paths: Iterable[str]) -> None:
        paths = list(paths)
        super().delete(path for path in paths if not is_url(path))
        # Beam takes the names of Cloud Storage objects for patterns.
        if urls := [glob.escape(p) if p.startswith("gs:") else p for p in paths if is_url(p)]:
            _remotely("delete", urls[0], lambda: _system(urls[0]).delete(urls))


def open_folder(path: str) -> Folder:
    return Folder.at(AnyStorage(), path)


def _system(url: str) -> FileSystem:
    prepare_client(url)
    try:
        return FileSystems.get_filesystem(url)
    except ValueError:
        raise _unsupported(url) from None


def _unsupported(url: str) -> StorageError:
    scheme = url.partition("://")[0]
    if scheme in _EXTRAS:
        return StorageError(f"{scheme}:// needs xfleet's `{_EXTRAS[scheme]}` extra: install it")
    return StorageError(f"cannot reach {url}: Beam has no file system for {scheme}://")


def _list(prefix: str) -> Iterator[FileInfo]:
    # The public `match` would take brackets in the prefix for a pattern.
    found: Iterable[FileMetadata] = _system(prefix)._list(prefix)
    for file in found:
        if not file.path.endswith("/"):
            size, modified = file.size_in_bytes, file.last_updated_in_seconds
            yield FileInfo(file.path, size, modified, f"{size}:{modified}")


def _first(prefix: str, accept: Callable[[str], bool]) -> FileInfo | None:
    """Listings are sorted, so an object comes before all that its name is a prefix of."""
    file = next(_list(prefix), None)
    return file if file and accept(file.path) else None


def _remotely(verb: str, url: str, action: Callable[[], T]) -> T:
    def attempt() -> T:
        with _as_os_errors(url):
            return action()

    return retried(attempt, f"{verb} {url}")


@contextmanager
def _as_os_errors(url: str) -> Iterator[None]:
    """Sorts the clients' many exceptions into: not there, hopeless, and worth another try."""
    try:
        yield
    except (StorageError, FileNotFoundError, MemoryError):
        raise
    except Exception as error:
        cause: BaseException = error
        if isinstance(error, BeamIOError) and error.exception_details:
            cause = next(iter(error.exception_details.values()))
        message = " ".join(str(cause).split())
        if isinstance(cause, StorageError):
            raise cause from None
        if isinstance(cause, ImportError) or "dependencies are not installed" in message:
            raise _unsupported(url) from None
        if getattr(cause, "code", None) in (401, 403) or _NO_CREDENTIALS.search(message):
            raise StorageError(f"no credentials give access to {url}: {message}") from None
        if getattr(cause, "code", None) == 404 or isinstance(cause, FileNotFoundError):
            raise FileNotFoundError(f"{url} was not found") from None
        raise OSError(message) from error
