"""What is known of a profile while it is being put in a run, and what can be found out."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import msgspec

from xfleet import BadInputError, StorageError
from xfleet.inputs._discovery import FILES_REMEMBERED, FoundFile
from xfleet.inputs._file_names import host_in, rank_folder_of, seconds_of, without_time
from xfleet.inputs._input import PROFILE
from xfleet.measures import Sketch, sketch_of
from xfleet.readers import (
    Header,
    ProfileFile,
    is_named_json,
    may_be_an_export,
    read_header,
)
from xfleet.storage import FileInfo, Storage, process_in, process_path, whole_file
from xfleet.store import InputEntry, is_unchanged
from xfleet.xspace import YEAR_2001_SECONDS

# Profilers that are started together are further apart than this only if something holds one up.
MOMENT_SECONDS = 2
_KINETO_BASE_SECONDS = 7_889_238  # Its base time is a multiple of this quarter of a year.
_SKETCHES_REMEMBERED = 1024


class Member(NamedTuple):
    """A profile, with the names that it has or would like."""

    key: str
    file: FileInfo
    run: str
    host: str
    header: Header
    is_new: bool = True
    is_readable: bool = True

    @classmethod
    def of(cls, entry: InputEntry) -> "Member":
        file = FileInfo(entry.path, entry.size, entry.modified, entry.fingerprint)
        host, is_readable = entry.host or "", entry.status != "rejected"
        return cls(entry.key, file, entry.run, host, stored_header(entry), False, is_readable)

    @property
    def who(self) -> str:
        """Its rank's folder and its host. No capture has the same one twice."""
        if not self.is_readable:
            return self.key
        ranked = rank_folder_of(self.key)
        return f"{ranked.rank}/{self.host.removeprefix(f'{ranked.rank}-')}" if ranked else self.host

    @property
    def is_lone(self) -> bool:
        """Whether it is PyTorch's or Nsight's, with nothing to say that it has peers."""
        return self.header.is_of_a_process and not self.is_rank

    @property
    def is_unranked_xspace(self) -> bool:
        """Whether it is an XSpace that lies in no rank's folder."""
        return not (self.header.is_of_a_process or self.is_rank)

    @property
    def is_rank(self) -> bool:
        """Whether it is known to be one of several hosts."""
        return self.header.rank is not None or rank_folder_of(self.key) is not None


def header_of(storage: Storage, file: FileInfo) -> Header:
    """What a file says of its capture, and where it gives no date, what its path does."""
    whole = file._replace(path=whole_file(file.path))
    with suppress(LookupError):
        return _dated_by_path(_header(storage, whole), file.path)
    return _dated_by_path(Header(), file.path)


def with_processes(
    storage: Storage, found: Iterable[FoundFile], known: Mapping[str, InputEntry]
) -> list[FoundFile]:
    """In place of a file that holds several processes, one for each."""
    inputs: dict[str, FoundFile] = {}
    for each in found:
        if number := process_in(each.key):
            inputs[each.key] = each._replace(process=number)
        elif (count := processes_in(storage, each, known.get(each.key)) or 1) == 1:
            inputs[each.key] = each
        else:
            for number in range(count):
                file = each.file._replace(path=process_path(each.file.path, number))
                process = each._replace(file=file, process=number)
                if each.exists or process.key in known:
                    inputs[process.key] = process
    return list(inputs.values())


def processes_in(storage: Storage, found: FoundFile, entry: InputEntry | None) -> int | None:
    """None unless it is an export that can be read. To count them takes the whole file."""
    if found.kind != PROFILE or not may_be_an_export(found.key):
        return None
    stored = entry.header.processes if entry and entry.header else None
    is_counted = (
        entry and is_unchanged(entry, found.file) and (stored or entry.status == "rejected")
    )
    return stored if is_counted or not found.exists else header_of(storage, found.file).processes


def stored_header(entry: InputEntry) -> Header:
    """An earlier xfleet kept only the clock, and a file may have been whole only once read."""
    header = entry.header or Header()
    if header.began is None and entry.wall_clock_ns:
        header = msgspec.structs.replace(header, began=entry.wall_clock_ns / 1e9)
    return _dated_by_path(header, entry.overwritten_at or entry.key)


def rank_of(entry: InputEntry) -> int | None:
    """An earlier xfleet kept it only in the name of the host."""
    if entry.header or not is_named_json(entry.overwritten_at or entry.key):
        return entry.header.rank if entry.header else None
    return int(found[1]) if (found := re.fullmatch(r"rank-(\d+)", entry.host or "")) else None


def is_another_capture(storage: Storage, entry: InputEntry, file: FileInfo) -> bool:
    """For a file that has changed. Unless its header shows so, it has only grown or been edited."""
    if entry.kind != PROFILE:
        return False
    header, rank = header_of(storage, file), rank_of(entry)
    is_another_rank = None not in (rank, header.rank) and rank != header.rank
    return is_another_rank or not may_be_simultaneous(stored_header(entry), header)


def says_more(storage: Storage, entry: InputEntry, file: FileInfo) -> bool:
    """Whether a file has other processes than when its entry was named, or a new rank or clock."""
    if (then := entry.header) is None:
        return False
    now = header_of(storage, file)
    has_a_rank = then.rank is None and now.rank is not None
    has_processes = now.processes not in (None, then.processes)
    return has_a_rank or has_processes or bool(now.began and not then.began)


def seconds_apart(one: Header, other: Header) -> float:
    """Between the starts of two captures. 0 if either has no clock."""
    if not (one.began and other.began):
        return 0
    seconds = one.began - other.began
    are_dates = min(one.began, other.began) > YEAR_2001_SECONDS
    return abs(seconds if are_dates else math.remainder(seconds, _KINETO_BASE_SECONDS))


def overlap(one: Header, other: Header) -> bool | None:
    """Whether two captures were being recorded at once. None if they do not both say."""
    if not (one.began and one.ended and other.began and other.ended):
        return None
    return one.began <= other.ended and other.began <= one.ended


def may_be_simultaneous(one: Header, other: Header) -> bool:
    known = overlap(one, other)
    return seconds_apart(one, other) <= MOMENT_SECONDS if known is None else known


def sketch(storage: Storage, member: Member) -> Sketch | None:
    """It reads the whole file, so it is for when headers leave a doubt. None unless it is whole."""
    return _examined(storage, member.file)[0]


def is_refused(storage: Storage, member: Member) -> bool:
    """Whether reading it will reject it. That too reads the whole file."""
    return _examined(storage, member.file)[1]


@lru_cache(_SKETCHES_REMEMBERED)
def _examined(storage: Storage, file: FileInfo) -> tuple[Sketch | None, bool]:
    try:
        profile = ProfileFile(storage, file.path, file.size).read()
        return None if profile.damage else sketch_of(profile), False
    except StorageError:
        raise
    except Exception as error:  # Reading it in earnest will fail too, and record why.
        return None, type(error) is BadInputError


@lru_cache(FILES_REMEMBERED)
def _header(storage: Storage, file: FileInfo) -> Header:
    if not file.size:
        return Header()
    try:
        return read_header(storage, file.path, file.size)
    except BadInputError as error:
        raise LookupError from error


def _dated_by_path(header: Header, path: str) -> Header:
    if (header.began or 0) > YEAR_2001_SECONDS:
        return header
    ranked = rank_folder_of(path)
    named = without_time(host_in(path))[1] or (seconds_of(ranked.time) if ranked else None)
    return msgspec.structs.replace(header, began=named, ended=None) if named else header
