"""Lets DuckDB read shards in a bucket through our storage, since its own needs a download."""

from datetime import UTC, datetime
from typing import IO, Any

from fsspec import AbstractFileSystem

from xfleet._store.catalog import Catalog
from xfleet._store.folder import shard_name

PROTOCOL = "xfleet"


class ShardFileSystem(AbstractFileSystem):
    protocol = PROTOCOL
    cachable = False

    def __init__(self, catalog: Catalog) -> None:
        super().__init__()
        self._folder = catalog.folder
        self._sizes = {
            shard_name(table, commit.id): size
            for commit in catalog.commits.values()
            for table, size in commit.shards.items()
        }

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        if (name := self._strip_protocol(path)) not in self._sizes:
            raise FileNotFoundError(path)
        return {"name": name, "size": self._sizes[name], "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)  # Shards never change.

    def _open(self, path: str, *_: Any, **__: Any) -> IO[bytes]:
        return self._folder.storage.open(self._folder.path(self._strip_protocol(path)))
