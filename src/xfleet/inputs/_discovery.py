"""Finds the profiles and record files that a user's paths stand for."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import compress
from typing import NamedTuple

from xfleet import BadInputError
from xfleet.inputs._file_names import (
    host_in,
    is_likely_input,
    is_named_database,
    kind_of,
    may_be_a_graph_capture,
    must_prove_itself,
    rank_folder_of,
    run_in,
    unpacked,
)
from xfleet.inputs._input import ARCHIVE, FOLDER, NODE_FILE, PROFILE
from xfleet.nodes import looks_like_records
from xfleet.readers import (
    Listing,
    captured_size,
    is_an_export,
    is_named_export,
    look_into,
    read_json_head,
    writer_of,
)
from xfleet.storage import FileInfo, Pattern, Storage, Unreadable, printable, side_by_side
from xfleet.store import FORMAT_FILE

_SHARD = re.compile(r"-(\d{1,5})-of-(\d{1,5})(?=(\.xplane\.pb)?(\.gz)?$)")
ABSENT = "missing"  # The fingerprint where there is no file.
NO_SUCH_INPUT = "there is no such file or folder"

CANNOT_BE_OPENED = "it cannot be opened"

FILES_REMEMBERED = 200_000  # `watch` lists the same files again and again.


class FoundFile(NamedTuple):
    file: FileInfo  # Under its one true name.
    kind: str
    run: str  # The names that its path suggests. Its contents may say otherwise.
    host: str | None
    root: str  # The input that it was found in.
    problem: str | None = None
    process: int | None = None  # Its place, if it stands for one of several in its file.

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


def describe(file: FileInfo, identity: str, root: str, kind: str) -> FoundFile:
    """Names a file by where it lies below the input `root`."""
    if kind == PROFILE and rank_folder_of(identity):
        run = run_in(identity, root)
    else:
        run = run_in(file.path, root, has_peers=kind == PROFILE)
    host = host_in(file.path) if kind == PROFILE else None
    return FoundFile(file._replace(path=identity), kind, run, host, root)


def is_wanted(storage: Storage, file: FileInfo) -> bool:
    """For a file that was not named outright, and whose name may be an input's."""
    if not _needs_a_look(file.path):
        return True
    with suppress(BadInputError):
        return _looks_like_an_input(storage, file)
    return is_likely_input(file.path)  # So that it is not passed over in silence.


def _needs_a_look(path: str) -> bool:
    return must_prove_itself(path) or may_be_a_graph_capture(path)


@lru_cache(FILES_REMEMBERED)
def _looks_like_an_input(storage: Storage, file: FileInfo) -> bool:
    if is_named_database(file.path):
        verdict = is_an_export(storage, file.path, file.size)
        return is_named_export(file.path) if verdict is None else verdict  # None if it is damaged.
    head = read_json_head(storage, file.path) if file.size else b""
    if may_be_a_graph_capture(file.path) and captured_size(head) is not None:
        return False  # Nothing runs while a graph is captured.
    return writer_of(head) in ("kineto", "jax") or not must_prove_itself(file.path)


@lru_cache(FILES_REMEMBERED)
def _listing_of(storage: Storage, archive: FileInfo) -> Listing:
    return look_into(storage, archive.path, archive.size)


def why_to_unpack(storage: Storage, archive: FileInfo, others: Collection[FileInfo]) -> str | None:
    """None for an archive that holds no inputs, or only some of the `others` that were found.

    Where its members leave that open, its own name decides.
    """
    listing = _listing_of(storage, archive)
    if not listing.reason or any(each.path == unpacked(archive.path) for each in others):
        return None
    is_likely = is_likely_input(archive.path) or any("tfevents" in n for n in listing.members)
    inputs = {
        (posixpath.basename(name), size)
        for name, size in listing.members.items()
        if is_likely_input(name)
    }
    if inputs:
        there = {(posixpath.basename(each.path), each.size) for each in others}
        return None if inputs <= there else listing.reason
    unsure = [name for name in listing.members if kind_of(name) or not listing.is_whole]
    if not is_likely or (listing.is_whole and not unsure):
        return None
    folders = (posixpath.dirname(archive.path), unpacked(archive.path))
    paths = (f"{folder}/{posixpath.normpath(name)}" for name in unsure[:1] for folder in folders)
    with suppress(OSError):
        if any(map(storage.stat, paths)):
            return None
    return listing.reason


def named_outright(storage: Storage, path: str) -> FoundFile:
    """The file at a path, whatever its name, or the reason why there is none."""
    identity, parent = storage.identity(path), posixpath.dirname(path)
    try:
        if file := storage.stat(path):
            kind = kind if (kind := kind_of(path)) in (PROFILE, NODE_FILE) else None
            return describe(file, identity, parent, kind or _guess_kind(storage, path))
        problem = NO_SUCH_INPUT
    except OSError as error:
        problem = f"{CANNOT_BE_OPENED}: {error.strerror}"
    nothing = FileInfo(path, 0, 0, ABSENT)
    return describe(nothing, identity, parent, kind_of(path) or PROFILE).absent(problem)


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
    unproven = [file for file in files if _needs_a_look(file.path)]
    verdicts = side_by_side(partial(is_wanted, storage), unproven, pattern.root)
    inputs = set(files).difference(unproven).union(compress(unproven, verdicts))
    for each, identity in zip(results, identities, strict=True):
        if isinstance(each, Unreadable):
            yield from _unreadable(each, identity, pattern.root)
        elif (kind := kind_of(each.path)) and each in inputs:
            found = describe(each, identity, pattern.root, kind)
            if kind != ARCHIVE:
                yield found
            elif reason := why_to_unpack(storage, each, inputs):
                yield packed(found, reason)


def packed(archive: FoundFile, reason: str) -> FoundFile:
    """Like any other input that is not there, it has a row only for as long as it is asked for."""
    return archive._replace(file=archive.file._replace(modified=0)).absent(reason)


def _unreadable(place: Unreadable, identity: str, root: str) -> Iterator[FoundFile]:
    if place.is_folder:
        inside = FileInfo(f"{place.path}/", 0, 0, ABSENT)
        yield describe(inside, identity, root, FOLDER).absent(
            f"it cannot be listed: {place.reason}"
        )
    elif (kind := kind_of(place.path)) and is_likely_input(place.path):
        found = describe(FileInfo(place.path, 0, 0, ABSENT), identity, root, kind)
        yield found.absent(f"{CANNOT_BE_OPENED}: {place.reason}")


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
                missing.append(sibling._replace(file=file, host=host, problem=problem))
    return missing
