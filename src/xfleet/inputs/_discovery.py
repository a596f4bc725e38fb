"""Finds the profiles and record files that a user's paths stand for."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from xfleet import BadInputError
from xfleet.inputs._file_names import (
    host_in,
    kind_of,
    must_prove_itself,
    rank_folder_of,
    without_time,
)
from xfleet.inputs._input import FOLDER, NODE_FILE, PROFILE
from xfleet.nodes import looks_like_records
from xfleet.readers import JsonHead, is_named_json, read_json_head
from xfleet.storage import FileInfo, Pattern, Storage, Unreadable, printable, side_by_side
from xfleet.store import FORMAT_FILE

_SHARD = re.compile(r"-(\d{1,5})-of-(\d{1,5})(?=(\.xplane\.pb)?(\.gz)?$)")
ABSENT = "missing"  # The fingerprint where there is no file.
NO_SUCH_INPUT = "there is no such file or folder"

_HEADS_REMEMBERED = 200_000
_heads: dict[tuple[str, str], JsonHead] = {}


class FoundFile(NamedTuple):
    file: FileInfo  # Under its one true name.
    kind: str
    run: str  # The names that it would like. Another input may have them.
    host: str | None
    problem: str | None = None
    began: float | None = None  # In seconds since the epoch, else since its trace's base time.
    may_recur: bool = False  # Whether a folder can hold several captures of its host.

    @property
    def key(self) -> str:
        return printable(self.file.path)

    @property
    def exists(self) -> bool:
        return self.file.fingerprint != ABSENT

    def absent(self, problem: str | None = None) -> "FoundFile":
        """With no problem, this is the news that the file has left."""
        return self._replace(file=self.file._replace(size=0, fingerprint=ABSENT), problem=problem)


class Discovery(NamedTuple):
    found: list[FoundFile]
    fruitless: list[str]  # The folders and globs that held nothing to read.


def discover(storage: Storage, inputs: Sequence[str], output: str | None = None) -> Discovery:
    """What is missing or cannot be listed is found too, with its `problem`."""
    found: dict[str, FoundFile] = {}
    fruitless = []
    for path in inputs:
        if not (matches := list(_expand(storage, path, output))):
            fruitless.append(path)
        for match in matches:
            found.setdefault(match.file.path, match)
    return Discovery([*found.values(), *_missing_shards(storage, found.values())], fruitless)


def profiles_at(storage: Storage, path: str) -> list[str]:
    """The latest capture's come first, going by the names of their folders."""
    found = discover(storage, [path]).found
    paths = sorted(each.file.path for each in found if each.kind == PROFILE and each.exists)
    return sorted(paths, key=lambda each: posixpath.basename(posixpath.dirname(each)), reverse=True)


def describe(storage: Storage, file: FileInfo, identity: str, root: str, kind: str) -> FoundFile:
    """Names a file by where it lies below the input `root`, and PyTorch's also by its rank."""
    found = FoundFile(
        file._replace(path=identity), kind, _run_of(posixpath.dirname(file.path), root), None
    )
    if kind != PROFILE:
        return found
    found = found._replace(host=host_in(file.path))
    if (head := _head_of(storage, file)).writer == "kineto":
        host, named_time = without_time(host_in(file.path))
        host = host if head.rank is None else f"rank-{head.rank}"
        began = head.began or named_time or head.since_base
        found = found._replace(host=host, began=began, may_recur=True)
    if ranked := rank_folder_of(identity):
        is_below = f"{ranked.parent}/".startswith(f"{root}/")
        found = found._replace(run=_run_of(ranked.parent, root if is_below else ranked.parent))
    return found


def is_wanted(storage: Storage, file: FileInfo) -> bool:
    """For a file that was not named outright, and whose name may be an input's."""
    return not must_prove_itself(file.path) or _head_of(storage, file).writer in ("kineto", "jax")


def _run_of(folder: str, root: str) -> str:
    below = f"{folder.removeprefix(root)}/".replace("/plugins/profile/", "/")
    return "/".join(part for part in below.split("/") if part) or posixpath.basename(folder)


def _head_of(storage: Storage, file: FileInfo) -> JsonHead:
    """`watch` lists the same files again and again, so this is remembered."""
    if not is_named_json(file.path) or not file.size:
        return JsonHead(None)
    key = file.path, file.fingerprint
    if (head := _heads.get(key)) is None:
        try:
            head = read_json_head(storage, file.path, file.size)
        except BadInputError:
            return JsonHead(None)
        if len(_heads) > _HEADS_REMEMBERED:
            _heads.clear()
        _heads[key] = head
    return head


def named_outright(storage: Storage, path: str) -> FoundFile:
    """The file at a path, whatever its name, or the reason why there is none."""
    identity, parent = storage.identity(path), posixpath.dirname(path)
    try:
        if file := storage.stat(path):
            kind = kind_of(path) or _guess_kind(storage, path)
            return describe(storage, file, identity, parent, kind)
        problem = NO_SUCH_INPUT
    except OSError as error:
        problem = f"it cannot be opened: {error.strerror}"
    nothing = FileInfo(path, 0, 0, ABSENT)
    return describe(storage, nothing, identity, parent, kind_of(path) or PROFILE).absent(problem)


def _expand(storage: Storage, path: str, output: str | None) -> Iterator[FoundFile]:
    if not (outright := named_outright(storage, path)).exists:
        pattern = storage.pattern(path)
        if pattern.parts or storage.is_folder(pattern.root):
            yield from _search(storage, pattern, output)
            return
    yield outright


def _search(storage: Storage, pattern: Pattern, output: str | None) -> Iterator[FoundFile]:
    results = storage.search(replace(pattern, wanted=lambda n: kind_of(n) or n == FORMAT_FILE))
    # The distinct nodes in an output folder are results: reading them would count them again.
    outputs = {posixpath.dirname(f.path) for f in results if f.path.endswith(f"/{FORMAT_FILE}")}
    roots = {storage.identity(folder) for folder in {output, *outputs} if folder}
    # So are the kernels that were listed for a model, whose number is 0 and not a random one.
    is_result = re.compile(
        rf"({'|'.join(map(re.escape, roots)) or '(?!)'})"
        r"/(nodes/node_defs_distinct|[^/]+/node_defs_job_\w+_\d+_0|(commits|\.leases)/.*)"
    ).fullmatch
    identities = list(storage.identities(f.path for f in results))
    files = [
        f
        for f, i in zip(results, identities, strict=True)
        if isinstance(f, FileInfo) and not is_result(i)
    ]
    side_by_side(
        partial(_head_of, storage), [f for f in files if is_named_json(f.path)], pattern.root
    )
    for each, identity in zip(results, identities, strict=True):
        if isinstance(each, Unreadable):
            yield from _unreadable(storage, each, identity, pattern.root)
        elif (kind := kind_of(each.path)) and not is_result(identity) and is_wanted(storage, each):
            yield describe(storage, each, identity, pattern.root, kind)


def _unreadable(
    storage: Storage, place: Unreadable, identity: str, root: str
) -> Iterator[FoundFile]:
    if place.is_folder:
        inside = FileInfo(f"{place.path}/", 0, 0, ABSENT)
        yield describe(storage, inside, identity, root, FOLDER).absent(
            f"it cannot be listed: {place.reason}"
        )
    elif (kind := kind_of(place.path)) and not must_prove_itself(place.path):
        found = describe(storage, FileInfo(place.path, 0, 0, ABSENT), identity, root, kind)
        yield found.absent(f"it cannot be opened: {place.reason}")


def _guess_kind(storage: Storage, path: str) -> str:
    if posixpath.basename(path).startswith("node_defs"):
        return NODE_FILE
    try:
        return NODE_FILE if looks_like_records(storage.read(path, 9)) else PROFILE
    except OSError:
        return PROFILE  # Reading it in earnest will fail too, and record why.


def _missing_shards(storage: Storage, found: Iterable[FoundFile]) -> list[FoundFile]:
    sets: dict[tuple[str, str, str], dict[int, FoundFile]] = defaultdict(dict)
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
            path = before + suffix + after
            if named_outright(storage, path).problem == NO_SUCH_INPUT:
                host = sibling.host and _SHARD.sub(suffix, sibling.host)
                problem = f"shard {number} of {int(total)} is missing"
                file = FileInfo(path, 0, newest, ABSENT)
                missing.append(FoundFile(file, sibling.kind, sibling.run, host, problem))
    return missing
