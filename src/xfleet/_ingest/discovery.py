"""Finds the profiles and record files that a user's paths stand for."""

import glob
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from xfleet._ingest.job import NODES, PROFILE
from xfleet._store.folder import FORMAT_FILE
from xfleet._store.storage import FileInfo, Storage
from xfleet.nodes._records import looks_like_records

_SHARD = re.compile(r"-(\d{1,5})-of-(\d{1,5})(?=(\.xplane\.pb)?(\.gz)?$)")
_PROFILE_NAME = re.compile(r"(.*)\.xplane\.(?:pb|riegeli)(-\d+-of-\d+)?(?:\.gz)?", re.DOTALL)
_SIDE_FILE = re.compile(r"^\._|\.(txt|md|json|log|csv|zip|tar|tgz|tar\.gz|tmp)$")
_MISSING = "missing"
NO_SUCH_INPUT = "there is no such file or folder"


class Found(NamedTuple):
    file: FileInfo  # Under its one true name.
    kind: str
    run: str  # The names that it would like. Another input may have them.
    host: str | None
    problem: str | None = None

    @property
    def exists(self) -> bool:
        return self.file.fingerprint != _MISSING


class Discovery(NamedTuple):
    found: list[Found]
    fruitless: list[str]  # The folders and globs that held nothing to read.


def discover(storage: Storage, inputs: Sequence[str], output: str) -> Discovery:
    found: dict[str, Found] = {}
    fruitless = []
    for path in inputs:
        if not (matches := list(_expand(storage, path, output))):
            fruitless.append(path)
        for match in matches:
            found.setdefault(match.file.path, match)
    return Discovery([*found.values(), *_missing_shards(storage, found.values())], fruitless)


def kind_of(path: str) -> str | None:
    name = posixpath.basename(path)
    if _SIDE_FILE.search(name):
        return None
    if _PROFILE_NAME.fullmatch(name):
        return PROFILE
    return NODES if name.startswith("node_defs") else None


def glob_root(pattern: str) -> str:
    """The folder above the first wildcard."""
    return posixpath.dirname(re.split(r"[*?[]", pattern)[0])


def describe(file: FileInfo, identity: str, root: str, kind: str) -> Found:
    """Names a file by where it lies below the input `root`."""
    folder, name = posixpath.split(file.path)
    below = f"{folder.removeprefix(root)}/".replace("/plugins/profile/", "/")
    run = "/".join(part for part in below.split("/") if part) or posixpath.basename(folder)
    host = None
    if kind == PROFILE:
        host = (
            profile[1] + (profile[2] or "") if (profile := _PROFILE_NAME.fullmatch(name)) else name
        )
    return Found(file._replace(path=identity), kind, run, host)


def _expand(storage: Storage, path: str, output: str) -> Iterator[Found]:
    parent, identity = posixpath.dirname(path), storage.identity(path)
    if file := storage.stat(path):
        yield describe(file, identity, parent, kind_of(path) or _guess_kind(storage, path))
    elif storage.is_folder(path):
        root = path.rstrip("/")
        yield from _recognised(storage, list(storage.walk(root)), root, output)
    elif glob.has_magic(path):
        yield from _recognised(storage, list(storage.match(path)), glob_root(path), output)
    else:
        absent = describe(
            FileInfo(path, 0, 0, _MISSING), identity, parent, kind_of(path) or PROFILE
        )
        yield absent._replace(problem=NO_SUCH_INPUT)


def _recognised(
    storage: Storage, files: Sequence[FileInfo], root: str, output: str
) -> Iterator[Found]:
    # The distinct nodes in an output folder are results: reading them would count them again.
    outputs = {posixpath.dirname(f.path) for f in files if f.path.endswith(f"/{FORMAT_FILE}")}
    roots = {storage.identity(folder) for folder in {output, *outputs}}
    results = {f"{root}/nodes" for root in roots}
    # So are the kernels that were listed for a model, whose number is 0 and not a random one.
    predicted = re.compile(rf"({'|'.join(map(re.escape, roots))})/[^/]+/node_defs_job_\w+_\d+_0")
    for file, identity in zip(files, storage.identities(f.path for f in files), strict=True):
        kind = kind_of(file.path)
        is_result = posixpath.dirname(identity) in results or predicted.fullmatch(identity)
        if kind == PROFILE or (kind and not is_result):
            yield describe(file, identity, root, kind)


def _guess_kind(storage: Storage, path: str) -> str:
    if posixpath.basename(path).startswith("node_defs"):
        return NODES
    try:
        return NODES if looks_like_records(storage.read(path, 9)) else PROFILE
    except OSError:
        return PROFILE  # Reading it in earnest will fail too, and record why.


def _missing_shards(storage: Storage, found: Iterable[Found]) -> list[Found]:
    sets: dict[tuple[str, str, str], dict[int, Found]] = defaultdict(dict)
    for each in found:
        if each.exists and (shard := _SHARD.search(path := each.file.path)):
            sets[path[: shard.start()], shard[2], path[shard.end() :]][int(shard[1])] = each

    missing = []
    for (before, total, after), present in sets.items():
        sibling = next(iter(present.values()))
        newest = max(each.file.modified for each in present.values())
        # Shards count from 0, unless one has the number of the total.
        first = int(int(total) in present and 0 not in present)
        for number in sorted(set(range(first, first + int(total))) - set(present)):
            suffix = f"-{number:0{len(total)}}-of-{total}"
            if storage.stat(path := before + suffix + after) is None:
                host = sibling.host and _SHARD.sub(suffix, sibling.host)
                problem = f"shard {number} of {int(total)} is missing"
                file = FileInfo(path, 0, newest, _MISSING)
                missing.append(Found(file, sibling.kind, sibling.run, host, problem))
    return missing
