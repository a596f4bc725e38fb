"""Gives each input a run and a host that no other input has, and that it keeps."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import count

from xfleet.inputs._captures import Capture, member_of, pair_up
from xfleet.inputs._discovery import FoundFile
from xfleet.inputs._file_names import TIME_FORMAT, host_in, rank_folder_of, seconds_of, without_time
from xfleet.readers import YEAR_2001_SECONDS
from xfleet.store import InputEntry, safe_name


class Names:
    def __init__(self, known: Iterable[InputEntry], pattern: str | None = None) -> None:
        """`pattern` is the user's, with the groups `run` and `host`."""
        self._of_path: dict[str, tuple[str, str | None]] = {}
        self._run_of_folder: dict[str, str] = {}
        self._hosts: dict[str, set[str]] = defaultdict(set)
        self._known = list(known)
        self._pattern = re.compile(pattern or "(?!)")
        for entry in self._known:
            self.remember(entry.key, entry.run, entry.host)

    def given_to(self, found: FoundFile) -> FoundFile:
        """With the names that it has, in place of those that it would like."""
        run, host = self._of_path[found.key]
        return found._replace(run=run, host=host)

    def remember(self, path: str, run: str, host: str | None) -> None:
        self._of_path[path] = run, host
        if host is not None:
            self._run_of_folder[posixpath.dirname(path)] = run
            self._hosts[run].add(host)

    def assign(self, found: Sequence[FoundFile]) -> None:
        """Names the files that are new, and any that match the pattern."""
        rejected = {e.key: e.fingerprint for e in self._known if e.status == "rejected"}
        for each in found:  # A trace that was still empty could not say whose it is, or from when.
            if each.may_recur and rejected.get(each.key) not in (None, each.file.fingerprint):
                self._forget(each.key)
        found = self._name_by_pattern(found)
        jobs: dict[str, list[FoundFile]] = defaultdict(list)
        folders: dict[tuple[str, str], list[FoundFile]] = defaultdict(list)
        for each in found:
            if each.key in self._of_path:
                continue
            if each.host is None:
                self.remember(each.key, _safe_run(each.run), None)
            elif _pairs_by_time(each):
                job = member_of(each.key, each.host, each.began).job
                jobs[self._run_by_pattern(each.key) or job].append(each)
            else:
                folders[posixpath.dirname(each.key), each.run].append(each)

        # A folder's profiles stay together in one run.
        runs_before = dict(self._run_of_folder)
        for (folder, wanted), profiles in folders.items():
            hosts = [_safe_host(each.host or "") for each in profiles]
            run = runs_before.get(folder) or next(
                run for run in _variants(_safe_run(wanted)) if self._hosts[run].isdisjoint(hosts)
            )
            for each, host in zip(profiles, hosts, strict=True):
                self._give(each, run, host)
        captures = self._known_captures(jobs)
        for job, profiles in jobs.items():
            some, is_named = list(captures[job].values()), self._run_by_pattern(profiles[0].key)
            pair_up(profiles, some, at_any_distance=bool(is_named))
            for capture in sorted(some, key=lambda capture: capture.began or 0):
                self._name_capture(capture, taken={each.run for each in some})

    def _give(self, found: FoundFile, run: str, host: str) -> None:
        self.remember(found.key, run, next(n for n in _variants(host) if n not in self._hosts[run]))

    def _forget(self, path: str) -> None:
        run, host = self._of_path.pop(path, ("", None))
        self._hosts[run].discard(host or "")

    def _run_by_pattern(self, path: str) -> str | None:
        run = (match := self._pattern.search(path)) and match.groupdict().get("run")
        return _safe_run(run.strip("/")) if run else None

    def _name_by_pattern(self, found: Sequence[FoundFile]) -> list[FoundFile]:
        """Those that pair by time are left unnamed, and come back with the names that they want."""
        named, unnamed = [], {}
        for each in filter(None, map(self._wish_by_pattern, found)):
            is_new = each.key not in self._of_path
            if _pairs_by_time(each) and (is_new or self._run_by_pattern(each.key)):
                unnamed[each.key] = each
            else:
                named.append(each)
        for each in [*named, *unnamed.values()]:  # First, since two may swap their names.
            self._forget(each.key)
        for each in named:
            self._give(each, each.run, each.host or "")
        return [unnamed.get(each.key, each) for each in found]

    def _wish_by_pattern(self, found: FoundFile) -> FoundFile | None:
        """It with the names that the pattern gives it, unless it has those already."""
        if found.host is None or not (match := self._pattern.search(found.key)):
            return None
        run, host = self._of_path.get(found.key, (_safe_run(found.run), found.host))
        new_run = self._run_by_pattern(found.key) or run
        new_host = _safe_host(match.groupdict().get("host") or host or "")
        has_run = new_run in (run, _unnumbered(run) if _pairs_by_time(found) else run)
        has_host = new_host in (host, _unnumbered(host or ""))
        is_settled = found.key in self._of_path and has_run and has_host
        return None if is_settled else found._replace(run=new_run, host=new_host)

    def _known_captures(self, jobs: Container[str]) -> dict[str, dict[str, Capture]]:
        """Those of each of some jobs, by run."""
        captures: dict[str, dict[str, Capture]] = defaultdict(dict)
        for entry in (
            entry for entry in self._known if entry.host and jobs and entry.key in self._of_path
        ):
            run, host = self._of_path[entry.key]
            began = entry.wall_clock_ns / 1e9 if entry.wall_clock_ns else None
            member = member_of(entry.key, host or "", began or without_time(host_in(entry.key))[1])
            if (job := self._run_by_pattern(entry.key) or member.job) in jobs:
                captures[job].setdefault(run, Capture(run)).add(member)
        return captures

    def _name_capture(self, capture: Capture, taken: Container[str | None]) -> None:
        wanted = Counter(_safe_host(each.host or "") for each in capture.new)
        if capture.run is None:
            name = _safe_run(capture.new[0].run)
            path, began = capture.new[0].key, capture.began or 0
            if (
                began > YEAR_2001_SECONDS
                and rank_folder_of(path)
                and not self._run_by_pattern(path)
            ):
                name += f"/{datetime.fromtimestamp(began, UTC):{TIME_FORMAT}}"
            free = (run for run in _variants(name) if run not in taken)
            capture.run = next(run for run in free if self._hosts[run].isdisjoint(wanted))
        clashing = Counter(who.rpartition("/")[2] for who in capture.members)
        for each in capture.new:
            host, ranked = _safe_host(each.host or ""), rank_folder_of(each.key)
            if ranked and clashing[each.host or ""] > 1:
                host = f"{ranked.rank}-{host}"
            self._give(each, capture.run, host)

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
                if time_of_run - began > seconds or hosts & self._hosts[run]:
                    began, first, hosts = time_of_run, run, set()
                hosts |= self._hosts[run]
                target[run] = first
        for path, (run, host) in list(self._of_path.items()):
            if host is not None and path in movable and target.get(run, run) != run:
                self._hosts[run].discard(host)
                self.remember(path, target[run], host)


def _pairs_by_time(found: FoundFile) -> bool:
    return found.may_recur or rank_folder_of(found.key) is not None


def _unnumbered(name: str) -> str:
    return re.sub(r"~\d+$", "", name)


def _variants(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}~{number}" for number in count(2))


def _safe_run(run: str) -> str:
    return "/".join(map(safe_name, run.split("/")))


def _safe_host(host: str) -> str:
    # It must not pass for a part of another host's split trace.
    return re.sub(r"\.(part-\d+)$", r"_\1", safe_name(host))
