"""What a disk or a bucket has to offer."""

from collections.abc import Callable, Iterator, Sequence
from typing import IO, NamedTuple, Protocol

from xfleet.storage._patterns import Pattern

Writer = Callable[[IO[bytes]], object]


class FileInfo(NamedTuple):
    path: str
    size: int
    modified: float  # When this content came to be here, in seconds since the epoch.
    fingerprint: str  # Changes whenever the content may have.


class Unreadable(NamedTuple):
    """A folder that could not be listed, or a file that could not be looked at."""

    path: str
    reason: str
    is_folder: bool


class Backend(Protocol):
    """Failures are OSErrors. `Storage` tries again unless they are about the file itself."""

    def stat(self, path: str) -> FileInfo | None:
        """None unless there is a regular file at `path`."""

    def is_folder(self, path: str) -> bool: ...

    def find(self, pattern: Pattern) -> Iterator[FileInfo | Unreadable]:
        """The files that a pattern takes. A folder that is not there has none."""

    def read(self, path: str, start: int, size: int | None) -> bytes:
        """Fewer than `size` bytes only at the end of the file."""

    def write(self, path: str, writer: Writer, durable: bool) -> int:
        """Makes the file appear whole or not at all, and returns its size."""

    def delete(self, paths: Sequence[str]) -> None:
        """Passes over those that are gone already."""
