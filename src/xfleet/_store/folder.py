"""Where things are in an output folder, and which format it has."""

from collections.abc import Iterable
from dataclasses import dataclass

from xfleet._errors import XfleetError
from xfleet._store.storage import FileInfo, Storage, Writer

FORMAT_VERSION = 1
FORMAT_FILE = "FORMAT"
NODES_FILE = "nodes/node_defs_distinct"
REPORT_FILE = "report.html"


def trace_name(stem: str, trace_format: str, part: int | None) -> str:
    suffix = "json.gz" if trace_format == "json" else "pb"
    return f"traces/{stem}{'' if part is None else f'.part-{part:03}'}.trace.{suffix}"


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
    def at(cls, storage: Storage, path: str) -> "Folder":
        return cls(storage, storage.identity(path).rstrip("/"))

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def read(self, name: str) -> bytes:
        return self.storage.read(self.path(name))

    def write(self, name: str, writer: Writer, *, durable: bool = False) -> int:
        return self.storage.write(self.path(name), writer, durable=durable)

    def write_bytes(self, name: str, data: bytes, *, durable: bool = False) -> int:
        return self.write(name, lambda file: file.write(data), durable=durable)

    def exists(self, name: str) -> bool:
        return self.storage.stat(self.path(name)) is not None

    def files(self, subfolder: str) -> dict[str, FileInfo]:
        found = self.storage.walk(self.path(subfolder))
        return {file.path.removeprefix(f"{self.root}/"): file for file in found}

    def delete(self, names: Iterable[str]) -> None:
        self.storage.delete([self.path(name) for name in names])

    def prepare(self) -> None:
        """Makes this an output folder, unless it is one that we can write to already."""
        if self.exists(FORMAT_FILE):
            self.check_format()
        else:
            self.write_bytes(FORMAT_FILE, f"{FORMAT_VERSION}\n".encode(), durable=True)

    def check_format(self) -> None:
        if not self.exists(FORMAT_FILE):
            raise XfleetError(f"{self.root} is not an output of xfleet: it has no FORMAT file")
        version = self.read(FORMAT_FILE).strip()
        if not version.isdigit():
            raise XfleetError(f"{self.path(FORMAT_FILE)} does not hold a format version")
        if int(version) > FORMAT_VERSION:
            raise XfleetError(
                f"{self.root} has format version {int(version)}, which is newer than this "
                f"xfleet reads ({FORMAT_VERSION}): upgrade xfleet"
            )
