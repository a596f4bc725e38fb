"""Gives each input a run and a host that no other input has."""

import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import count

from xfleet.inputs._captures import Capture, Pairing, Parts
from xfleet.inputs._discovery import FoundFile
from xfleet.inputs._file_names import (
    TIME_FORMAT,
    host_in,
    job_folder_of,
    rank_folder_of,
    run_in,
    seconds_of,
    time_in,
    unnumbered,
    without_time,
)
from xfleet.inputs._members import Member, header_of, may_be_simultaneous
from xfleet.readers import Header
from xfleet.storage import Storage, process_in, side_by_side, whole_file
from xfleet.store import InputEntry, safe_name
from xfleet.xspace import YEAR_2001_SECONDS

LATEST = "latest"  # To every command it means the newest run.


class Names:
    """An input keeps its names, unless a newer capture has taken its place."""

    def __init__(
        self, storage: Storage, known: Iterable[InputEntry], pattern: str | None = None
    ) -> None:
        """`pattern` is the user's, with the groups `run` and `host`."""
        self.headers: dict[str, Header] = {}
        """Of the profiles that got their names here, by key."""
        self.renamed: set[str] = set()
        """The keys of known inputs that are now in another run, though their files are not read."""
        self._storage = storage
        self._pattern = re.compile(pattern or "(?!)")
        self._known = {entry.key: entry for entry in known}
        self._names: dict[str, tuple[str, str | None]] = {}
        self._hosts: dict[str, dict[str, str]] = defaultdict(dict)  # The key of each, by run.
        self._captures: dict[str, Capture] = {}  # By run, once they are needed.
        self._roots: dict[str, str] = {}
        self._runs_in: dict[str, dict[str, None]] = defaultdict(dict)  # Of the places with news.
        self._overwritten: dict[str, list[str]] = defaultdict(list)  # Keys, by their old paths.
        for entry in self._known.values():
            self._remember(entry.key, entry.run, entry.host)
            if path := entry.overwritten_at:
                self._overwritten[path].append(entry.key)

    def __getitem__(self, key: str) -> tuple[str, str | None]:
        """The run and the host of an input."""
        return self._names[key]

    def assign(self, found: Sequence[FoundFile]) -> None:
        """Names the files that are new, and any that match the pattern."""
        self._roots = {each.key: each.root for each in found}
        for each in found:
            if each.host is None and each.key not in self._names:
                self._remember(each.key, _safe_run(each.run), None)
        self._leave_latest(found)
        profiles = self._unnamed(found)
        near = max((each.file.path for each in profiles), default="")
        places: dict[str, list[Member]] = defaultdict(list)
        followers = []
        for member in side_by_side(self._member, profiles, near):
            self.headers[member.key] = member.header
            if self._follows(member.key):
                followers.append(member)
            else:
                places[self._place_of(member.key)].append(member)
        if places:
            self._pair(places)
        self._follow(followers)

    def _follows(self, key: str) -> bool:
        """Whether it is a later process of a file whose first decides the run for both."""
        first = whole_file(key)
        return first != key and (first in self._roots or first in self._known)

    def _follow(self, new: Sequence[Member]) -> None:
        """Puts them in the run of their file's first process. Those that are known follow too."""
        for key, (run, host) in list(self._names.items()):
            first = self._names.get(whole_file(key)) if self._follows(key) else None
            if first and host and run != first[0]:
                self._give(key, first[0], host)
                self.renamed.add(key)
        for member in new:
            run, first_host = self._names.get(whole_file(member.key), (member.run, None))
            # What tells the first from a namesake, such as its rank's folder, does so for all.
            host = (first_host or "").replace("-process0", f"-process{process_in(member.key)}")
            self._give(member.key, run, host if host and host != first_host else member.host)

    def _pair(self, places: Mapping[str, list[Member]]) -> None:
        captures = self._known_captures(places)
        for place, members in places.items():
            is_named = self._run_by_pattern(members[0].key) is not None
            Pairing(self._storage, captures[place], at_any_distance=is_named).add(members)
            captures[place].sort(key=lambda capture: capture.header.began or math.inf)
        in_order = [capture for place in places for capture in captures[place]]
        for capture in dict.fromkeys(self._joined(in_order)):
            self._name_members(capture)

    def merge_runs(self, seconds: float, movable: Container[str]) -> None:
        """Moves the hosts of a capture into its earliest folder's run.

        Sibling runs are one capture if the times in their names are close and no host is in both.
        """
        captures: dict[str, list[tuple[float, str]]] = defaultdict(list)
        for run in filter(self._hosts.get, self._hosts):
            parent, name = posixpath.split(run)
            if (time := seconds_of(name)) is not None:
                captures[parent].append((time, run))

        target: dict[str, str] = {}
        for siblings in captures.values():
            (began, first), *later = sorted(siblings)
            hosts = set(self._hosts[first])
            for time_of_run, run in later:
                if time_of_run - began > seconds or hosts & self._hosts[run].keys():
                    began, first, hosts = time_of_run, run, set()
                hosts.update(self._hosts[run])
                target[run] = first
        for key, (run, host) in list(self._names.items()):
            if host is not None and key in movable and target.get(run, run) != run:
                self._forget(key)
                self._remember(key, target[run], host)

    def _remember(self, key: str, run: str, host: str | None) -> None:
        self._names[key] = run, host
        if host is not None:
            self._hosts[run][host] = key

    def _give(self, key: str, run: str, host: str) -> None:
        self._forget(key)
        self._remember(key, run, next(n for n in _variants(host) if n not in self._hosts[run]))

    def _forget(self, key: str) -> None:
        run, host = self._names.pop(key, ("", None))
        self._hosts[run].pop(host or "", None)

    def _unnamed(self, found: Sequence[FoundFile]) -> list[FoundFile]:
        """The new profiles, and those to which the pattern gives other names than they have."""
        profiles = [each for each in found if each.host is not None]
        for each in profiles:
            if each.key not in self._names:
                continue
            run, host = self._names[each.key]
            new_run, new_host = self._run_by_pattern(each.key), self._host_by_pattern(each)
            if new_host and new_host not in (host, unnumbered(host or "")):
                self._give(each.key, run, new_host)
            if new_run and new_run not in (run, unnumbered(run)):
                self._forget(each.key)
        return [each for each in profiles if each.key not in self._names]

    def _run_by_pattern(self, key: str) -> str | None:
        run = (match := self._pattern.search(key)) and match.groupdict().get("run")
        return _safe_run(run.strip("/")) if run else None

    def _host_by_pattern(self, found: FoundFile) -> str | None:
        host = (match := self._pattern.search(found.key)) and match.groupdict().get("host")
        return _with_process(_safe_host(host), found) if host else None

    def _place_of(self, key: str) -> str:
        return self._run_by_pattern(key) or job_folder_of(key)

    def _member(self, found: FoundFile) -> Member:
        header, host = header_of(self._storage, found.file), found.host or ""
        if header.is_pytorch:
            host = without_time(host)[0] if header.rank is None else f"rank-{header.rank}"
        run = self._run_by_pattern(found.key) or _safe_run(found.run)
        host = self._host_by_pattern(found) or _with_process(_safe_host(host), found)
        return Member(found.key, found.file, run, host, header)

    def _capture_of(self, run: str) -> Capture:
        if run not in self._captures:
            members = (
                Member.of(self._known[key])._replace(run=run, host=host)
                for host, key in sorted(self._hosts[run].items())
                if not self._follows(key)
            )
            self._captures[run] = Capture.of(members, run)
        return self._captures[run]

    def _known_captures(self, places: Collection[str]) -> dict[str, list[Capture]]:
        for run, hosts in self._hosts.items():
            for key in hosts.values():
                if (place := self._place_of(key)) in places:
                    self._runs_in[place][run] = None
        return {place: [*map(self._capture_of, self._runs_in[place])] for place in places}

    def _joined(self, captures: Sequence[Capture]) -> Iterator[Capture]:
        """Each of some captures, or the one that it is a part of."""
        parts = Parts(self._storage)
        if any(each.run is None and time_in(each.members[0].run) for each in captures):
            for run, hosts in list(self._hosts.items()):
                if hosts and time_in(run):
                    first = Member.of(self._known[next(iter(hosts.values()))])
                    parts.add_sibling(first._replace(run=run), partial(self._capture_of, run))
        for capture in sorted(captures, key=lambda c: (c.run is None, time_in(c.members[0].run))):
            is_named = self._run_by_pattern(capture.members[0].key)
            yield capture if is_named else parts.join(capture)

    def _name_members(self, capture: Capture) -> None:
        capture.run = capture.run or self._run_for(capture)
        self._captures.setdefault(capture.run, capture)
        clashing = Counter(member.who.rpartition("/")[2] for member in capture.members)
        for member in sorted(capture.members, key=lambda each: (not each.is_readable, each.key)):
            if member.is_new:
                ranked = rank_folder_of(member.key) if clashing[member.host] > 1 else None
                host = f"{ranked.rank}-{member.host}" if ranked else member.host
                self._free_if_rejected(capture.run, host)
                self._give(member.key, capture.run, host)
                self._runs_in[self._place_of(member.key)][capture.run] = None
            elif self._names[member.key][0] != capture.run:
                self._give(member.key, capture.run, member.host)
                self._runs_in[self._place_of(member.key)][capture.run] = None
                self.renamed.add(member.key)

    def _free_if_rejected(self, run: str, host: str) -> None:
        """A merged trace claims the rank of its first part."""
        holder = self._known.get(self._hosts[run].get(host, ""))
        if holder and holder.status == "rejected" and holder.header and holder.header.is_pytorch:
            self._give(holder.key, run, _safe_host(host_in(holder.key)))
            self.renamed.add(holder.key)

    def _run_for(self, capture: Capture) -> str:
        first, began = capture.members[0], capture.header.began or 0
        wanted = first.run if first.is_new else unnumbered(first.run)
        if rank_folder_of(first.key) and not self._run_by_pattern(first.key):
            times = filter(None, (rank_folder_of(each.key) for each in capture.members))
            began = min(filter(None, (seconds_of(each.time) for each in times)), default=began)
            wanted += f"/{_date(began)}" if began > YEAR_2001_SECONDS else ""
        if vacated := self._vacated_for(capture, wanted, self._roots.get(first.key, "")):
            return vacated
        holder = self._capture_of(wanted) if self._hosts[wanted] else None
        if wanted == LATEST and holder and not self._may_share(wanted, capture):
            if _is_newer(holder, capture):
                wanted += f"~{self._date_of(capture)}"
            elif _is_newer(capture, holder):
                self._rename(wanted, f"{wanted}~{self._date_of(holder)}")
        beside = self._runs_in[self._place_of(first.key)]
        return next(r for r in _variants(wanted) if r not in beside and self._may_share(r, capture))

    def _may_share(self, run: str, capture: Capture) -> bool:
        """Each host may have a log folder of its own, with the same run in it."""
        if not self._hosts[run]:
            return True
        return self._capture_of(run).is_near(capture.header) and not any(
            member.host in self._hosts[run] or run in self._runs_in[self._place_of(member.key)]
            for member in capture.members
        )

    def _vacated_for(self, capture: Capture, wanted: str, root: str) -> str | None:
        """A run that a capture has replaced in its folder gives up its name. Returns that name."""
        overwritten = (key for m in capture.members for key in self._overwritten.get(m.key, ()))
        for run in (self._names[key][0] for key in overwritten if key in self._names):
            if unnumbered(run) == wanted and run != capture.run:
                self._rename(run, f"{wanted}~{self._date_of(self._capture_of(run))}")
                return run
        if not (self._hosts[wanted] and self._has_left_its_folder(wanted)):
            return None
        if not _is_newer(capture, holder := self._capture_of(wanted)):
            return None
        self._rename_after_folder(holder, root)
        return wanted

    def _leave_latest(self, found: Sequence[FoundFile]) -> None:
        """Elsewhere than in a folder so called, no command could name a run called `latest`."""
        keys = set(self._hosts[LATEST].values())
        moved = [each for each in found if each.key in keys and each.run != LATEST]
        if moved and self._has_left_its_folder(LATEST):
            self._rename_after_folder(self._capture_of(LATEST), moved[0].root)

    def _has_left_its_folder(self, run: str) -> bool:
        keys = self._hosts[run].values()
        folders = {job_folder_of(key).replace("/plugins/profile", "") for key in keys}
        return not any(folder.endswith(f"/{run}") for folder in folders) and all(
            key in self._known and not (self._run_by_pattern(key) or rank_folder_of(key))
            for key in keys
        )

    def _rename_after_folder(self, capture: Capture, root: str) -> None:
        run, wanted = str(capture.run), _safe_run(run_in(capture.members[0].key, root))
        self._rename(run, self._vacated_for(capture, wanted, root) or wanted)

    def _rename(self, run: str, wanted: str) -> None:
        name = next(name for name in _variants(wanted) if not self._hosts[name])
        self._captures[name] = capture = self._capture_of(run)
        capture.run = name
        del self._captures[run]
        for host, key in list(self._hosts[run].items()):
            self._give(key, name, host)
            if key not in self.headers:
                self.renamed.add(key)
        for runs in self._runs_in.values():
            if run in runs:
                runs[name] = runs.pop(run)

    def _date_of(self, capture: Capture) -> str:
        entries = [self._known[each.key] for each in capture.members if not each.is_new]
        clocks = [entry.wall_clock_ns / 1e9 for entry in entries if entry.wall_clock_ns]
        written = [entry.written_at for entry in entries] or [capture.header.began or 0]
        return _date(min(clocks or written))


def _is_newer(one: Capture, other: Capture) -> bool:
    is_later = (one.header.began or 0) > (other.header.began or math.inf)
    return is_later and not may_be_simultaneous(one.header, other.header)


def _with_process(host: str, found: FoundFile) -> str:
    return host if found.process is None else f"{host}-process{found.process}"


def _variants(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}~{number}" for number in count(2))


def _date(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):{TIME_FORMAT}}"


def _safe_run(run: str) -> str:
    return "/".join(map(safe_name, run.split("/")))


def _safe_host(host: str) -> str:
    # It must not pass for a part of another host's trace.
    return re.sub(r"\.(part-\d+|stalls)$", r"_\1", safe_name(host))
