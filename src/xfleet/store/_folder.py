"""Where things are in an output folder, and which format it has."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, TypeVar

from xfleet import XfleetError
from xfleet.storage import FileInfo, Storage, Writer, absolute, printable, side_by_side

T = TypeVar("T")
R = TypeVar("R")

FORMAT_VERSION = 2
FORMAT_FILE = "FORMAT"
NODES_FILE = "nodes/node_defs_distinct"
REPORT_FILE = "report.html"
SUBFOLDERS = ("commits", "hlo", "indexes", "nodes", "tables", "traces")
_LONGEST_NAME_BYTES = 200  # Leaves room for a suffix within a file system's 255.


class DamagedFileError(XfleetError):
    """A file of the output folder is not what was written."""

    @classmethod
    def about(cls, path: str, size: int | None, expected: int | None) -> "DamagedFileError":
        """`size` is that of the file now, or None if it is not there."""
        fault = (
            "is missing." if size is None
            else "is damaged: delete it." if size == expected
            else "is cut short or damaged."
        )  # fmt: skip
        return cls(
            f"{path} {fault} To repair the folder, run the job again: "
            "it rereads the affected inputs, and lists what it cannot rebuild."
        )


def safe_name(name: str) -> str:
    """One component of a path below the output folder."""
    name = printable(name).encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
    return name if name.strip(".") else f"_{name}"


def parents_of(names: Iterable[str]) -> set[str]:
    """Every folder above some files."""
    return {name[:at] for name in names for at, letter in enumerate(name) if letter == "/"}


def trace_name(stem: str, trace_format: str, part: int | Literal["stalls"] | None) -> str:
    suffix = {"json": "json.gz", "proto": "pb", "perfetto": "pftrace.gz"}[trace_format]
    which = "" if part is None else f".{part}" if part == "stalls" else f".part-{part:03}"
    return f"traces/{stem}{which}.trace.{suffix}"


def module_name(sha256: str) -> str:
    return f"hlo/{sha256}.hlo_proto.pb"


def shard_name(table: str, commit_id: str) -> str:
    return f"tables/{table}/{commit_id}.parquet"


def index_name(table: str) -> str:
    return f"indexes/{table}/{table}.avro"


@dataclass(frozen=True)
class Folder:
    """An output folder. Names are relative to it."""

    storage: Storage
    root: str

    @classmethod
    def at(cls, storage: Storage, path: str | os.PathLike[str]) -> "Folder":
        return cls(storage, storage.identity(absolute(path)).rstrip("/"))

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def read(self, name: str, size: int | None = None) -> bytes:
        return self.storage.read(self.path(name), size)

    def check_still_held(self) -> None:
        """Raises XfleetError if this process has held the folder, and no longer does."""
        if guard := _guards.get(self.root):
            guard()

    def write(self, name: str, writer: Writer, *, durable: bool = False) -> int:
        self.check_still_held()
        return self.storage.write(self.path(name), writer, durable=durable)

    def write_bytes(self, name: str, data: bytes, *, durable: bool = False) -> int:
        return self.write(name, lambda file: file.write(data), durable=durable)

    def write_once(self, name: str, data: bytes) -> None:
        """For a name that stands for its contents, which other workers may be writing too."""
        self.check_still_held()
        self.storage.write_once(self.path(name), data)

    def size_of(self, name: str) -> int | None:
        """None if there is no such file."""
        file = self.storage.stat(self.path(name))
        return file.size if file else None

    def file_inside(self, name: str) -> FileInfo | None:
        """For a name that a commit states. None if it is missing, or leads out of the folder."""
        path = self.storage.identity(self.path(name))
        is_inside = path.startswith(f"{self.root}/") and ".." not in name.split("/")
        return self.storage.stat(path) if is_inside else None

    def files(self, subfolder: str) -> dict[str, FileInfo]:
        found = self.storage.walk(self.path(subfolder))
        return {file.path.removeprefix(f"{self.root}/"): file for file in found}

    def delete(self, names: Iterable[str]) -> None:
        self.check_still_held()
        self.storage.delete(map(self.path, names))

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """For a function that reads or writes here: several at once, if that helps."""
        return side_by_side(function, items, near=self.root)

    def format_version(self) -> int | None:
        """None if the file that says is missing or empty. A newer format is an error."""
        try:
            text = self.read(FORMAT_FILE, 32).strip()
        except (FileNotFoundError, NotADirectoryError):
            return None
        if text and not text.isdigit():
            raise XfleetError(f"{self.path(FORMAT_FILE)} does not hold a format version of xfleet")
        self.refuse_newer(int(text or 0))
        return int(text) if text else None

    def refuse_newer(self, version: int) -> None:
        if version > FORMAT_VERSION:
            raise XfleetError(
                f"{self.root} has format version {version}, which is newer than this "
                f"xfleet reads ({FORMAT_VERSION}): upgrade xfleet"
            )


# By root, since workers in this process have copies of a Folder that came through a pickle.
_guards: dict[str, Callable[[], None]] = {}


@contextmanager
def guarded(folder: Folder, guard: Callable[[], None]) -> Iterator[None]:
    """Meanwhile `guard` is called before each change that this process makes to the folder."""
    _guards[folder.root] = guard
    try:
        yield
    finally:
        del _guards[folder.root]
