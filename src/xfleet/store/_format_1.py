"""Reads what format 1 wrote. That format is released, so nothing here may change its meaning."""

import json
import re
from typing import Any

from xfleet.storage import FileInfo
from xfleet.store._commits import Commit, ShardInfo
from xfleet.store._entries import REPLAY_KEY, AnyEntry, InputEntry, ModelEntry, ReplayEntry, Stamp
from xfleet.store._signatures import trace_stamp

# The files that each command wrote in a model's folder.
MODEL_FILES = {
    "transform": re.compile(
        r"library\.pb|transform\.txt|graphs/[^/]+/"
        r"(1-imported|2-pinned|3-passes|4-inlined|5-placed|6-optimized)\.(pbtxt|dot)"
    ),
    "estimate": re.compile(
        r"estimate\.(txt|json)|schedule\.trace\.json\.gz|comparison\.svg|fitted_devices\.json"
    ),
    "kernels": re.compile(r"node_defs_job_\w+_\d+_0"),
}
_TABLES = {
    "profile": ["modules", "ops", "kernels", "steps", "step_ops"],
    "nodes": ["nodes"],
    "transform": [],
    "estimate": ["estimates"],
    "kernels": ["nodes"],
}
_IN_A_BUCKET = re.compile(r"(\d+):(\d+\.\d+)")  # A fingerprint: the size, and the time of change.
_ON_A_DISK = re.compile(r"(\d+):-?\d+:(\d+)")


def is_commit(document: bytes) -> bool:
    return document.startswith(b'{"shards"')


def decode_commit(commit_id: str, document: bytes) -> Commit:
    """Raises ValueError if it is not whole."""
    try:
        stored = json.loads(document)
        shards = {table: ShardInfo(size) for table, size in stored["shards"].items()}
        entries = [_entry_from(each) for each in stored["inputs"]]
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError("not a commit") from error
    return Commit(format=1, id=commit_id, shards=shards, entries=entries)


def _entry_from(stored: dict[str, Any]) -> AnyEntry:
    path, kind = stored["path"], stored["kind"]
    if path == REPLAY_KEY:
        return ReplayEntry(key=path, sequence=stored["sequence"], versions={"replays": 1})
    tables = _TABLES[kind] + ["events"] * ('"events": true' in stored["settings"])
    shared = {
        name: stored[name] for name in ("kind", "run", "host", "sequence", "status", "reason")
    }
    shared |= {"warnings": tuple(stored["warnings"]), "key": "", "fingerprint": ""}
    shared["versions"] = dict.fromkeys(["files", *tables], 1)
    if kind in MODEL_FILES:
        return ModelEntry(**shared).at(_file(path.removesuffix(f"#{kind}"), stored["fingerprint"]))
    traces: dict[str, Stamp] = {n: trace_stamp(n, size) for n, size in stored["traces"].items()}
    own = ("settings", "events", "events_dropped", "dropped_from_ps")
    entry = InputEntry(**shared, **{name: stored[name] for name in own}, files=traces)
    return entry.at(_file(path, stored["fingerprint"]))


def is_same_object(fingerprint: str, file: FileInfo) -> bool:
    """Whether an object is still the one that had a fingerprint of format 1.

    That held its time of change, which moves with its storage class. New content would have been
    created after that time.
    """
    old = _IN_A_BUCKET.fullmatch(fingerprint)
    return old is not None and int(old[1]) == file.size and file.modified < float(old[2]) + 1e-4


def _file(path: str, fingerprint: str) -> FileInfo:
    if found := _IN_A_BUCKET.fullmatch(fingerprint):
        return FileInfo(path, int(found[1]), float(found[2]), fingerprint)
    if found := _ON_A_DISK.fullmatch(fingerprint):
        return FileInfo(path, int(found[1]), int(found[2]) / 1e9, fingerprint)
    return FileInfo(path, 0, 0, fingerprint)
