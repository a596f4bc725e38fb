"""Lets DuckDB read shards in a bucket through our storage, since its own needs a download."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from fsspec import AbstractFileSystem

from xfleet.store._folder import Folder
from xfleet.store._shards import REMOTE_PROTOCOL, ShardFile

_SHARDS_KEPT = 64  # A small one is held whole.


class ShardFileSystem(AbstractFileSystem):
    protocol = REMOTE_PROTOCOL
    cachable = False

    def __init__(self, folder: Folder, sizes: Mapping[str, int]) -> None:
        """`sizes` has those of the shards that may be asked for, by name. It may grow."""
        super().__init__()
        self.sizes = sizes
        self._opened = lru_cache(_SHARDS_KEPT)(lambda n: ShardFile(folder, n, self.sizes[n]))

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        if (name := self._strip_protocol(path)) not in self.sizes:
            raise FileNotFoundError(path)
        return {"name": name, "size": self.sizes[name], "type": "file"}

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(0, UTC)  # Shards never change.

    def _open(self, path: str, *_: Any, **__: Any) -> ShardFile:
        return self._opened(self._strip_protocol(path)).reopened()
