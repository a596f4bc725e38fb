"""Commit files. Each is kept twice, and also in a shard, so that no one loss is final."""

import base64
import gzip
import re
import time
import uuid
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from xfleet.store._entries import AnyEntry
from xfleet.store._folder import FORMAT_VERSION, Folder, shard_name

COMMIT_ID = r"\d{20}-[0-9a-f]{12}"
_COMMIT_NAME = re.compile(rf"commits/(?:copies/)?({COMMIT_ID})\.json")
_FOOTER_KEY = "xfleet.commit"
_FORMAT = re.compile(rb'{"format":(\d+)')
_PACK_NAME = re.compile(rf"commits/packs/{COMMIT_ID}\.json\.gz")


class ShardInfo(msgspec.Struct, frozen=True, omit_defaults=True):
    size: int
    void: tuple[str, ...] = ()
    """The keys of entries that failed half way, and whose rows here never counted."""


class Commit(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT_VERSION
    id: str
    shards: dict[str, ShardInfo] = {}
    """By table."""
    modules: dict[str, int] = {}
    """The size of each file in `hlo/` that its rows refer to, by hash."""
    entries: Sequence[AnyEntry]

    @property
    def shard_sizes(self) -> dict[str, int]:
        """By the names of their files."""
        return {shard_name(table, self.id): shard.size for table, shard in self.shards.items()}

    def with_shard(self, table: str, shard: ShardInfo) -> "Commit":
        return msgspec.structs.replace(self, shards={**self.shards, table: shard})

    def write(self, folder: Folder) -> None:
        data, (name, copy) = msgspec.json.encode(self), commit_names(self.id)
        folder.write_bytes(name, data, durable=True)
        folder.write_bytes(copy, data)


class CommitListing(NamedTuple):
    sizes: dict[str, dict[str, int]]  # By the commit's id, then by the name of each of its files.
    packs: list[str]  # The newest last.


def commit_names(commit_id: str) -> tuple[str, str]:
    return f"commits/{commit_id}.json", f"commits/copies/{commit_id}.json"


def new_commit_id(after: Iterable[str] = ()) -> str:
    """A replacement sorts after what it replaces, so a listing that passes one meets the other."""
    nanoseconds = max([time.time_ns(), *(int(earlier[:20]) + 1 for earlier in after)])
    return f"{nanoseconds:020}-{uuid.uuid4().hex[:12]}"


def list_commits(folder: Folder) -> CommitListing:
    listing = CommitListing({}, [])
    for name, file in sorted(folder.files("commits").items()):
        if commit := _COMMIT_NAME.fullmatch(name):
            listing.sizes.setdefault(commit[1], {})[name] = file.size
        elif _PACK_NAME.fullmatch(name):
            listing.packs.append(name)
    return listing


def decode_commit(folder: Folder, document: bytes) -> Commit:
    """Raises ValueError if it is not whole."""
    if version := _FORMAT.match(document):
        folder.refuse_newer(int(version[1]))
    return msgspec.json.decode(document, type=Commit)


def as_footer(commit: Commit) -> dict[str, str]:
    """For the metadata of the commit's shard of `files`, which is the last to be written."""
    data = zlib.compress(msgspec.json.encode(commit), 1)
    return {_FOOTER_KEY: base64.b64encode(data).decode()}


def from_footer(folder: Folder, metadata: Mapping[bytes, bytes]) -> Commit | None:
    """It lacks that shard itself. None for a shard from before there were such footers."""
    try:
        data = zlib.decompress(base64.b64decode(metadata[_FOOTER_KEY.encode()]))
        return decode_commit(folder, data)
    except (KeyError, ValueError, zlib.error):
        return None


def write_pack(folder: Folder, commits: Iterable[Commit]) -> None:
    """Many commits in one file, which saves a reader a request for each. It is only a cache."""
    data = gzip.compress(msgspec.json.encode(list(commits)), 1)
    folder.write_bytes(f"commits/packs/{new_commit_id()}.json.gz", data)


def read_pack(folder: Folder, name: str) -> list[Commit]:
    """Nothing if it is damaged or gone."""
    try:
        return msgspec.json.decode(gzip.decompress(folder.read(name)), type=list[Commit])
    except (FileNotFoundError, EOFError, gzip.BadGzipFile, zlib.error, msgspec.MsgspecError):
        return []
