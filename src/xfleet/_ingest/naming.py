"""Gives each input a run and a host that no other input has, and that it keeps."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import count

from xfleet._ingest.discovery import Found
from xfleet._store.catalog import Entry
from xfleet._store.tables import printable

_LONGEST_NAME_BYTES = 200  # Leaves room for a suffix within a file system's 255.


class Names:
    def __init__(self, known: Iterable[Entry]) -> None:
        self._of_path: dict[str, tuple[str, str | None]] = {}
        self._run_of_folder: dict[str, str] = {}
        self._hosts: dict[str, set[str]] = defaultdict(set)
        for entry in known:
            self.remember(entry.path, entry.run, entry.host)

    def __getitem__(self, path: str) -> tuple[str, str | None]:
        return self._of_path[path]

    def remember(self, path: str, run: str, host: str | None) -> None:
        self._of_path[path] = run, host
        if host is not None:
            self._run_of_folder[posixpath.dirname(path)] = run
            self._hosts[run].add(host)

    def assign(self, found: Sequence[Found]) -> None:
        """Names the files that are new. A folder's profiles stay together in one run."""
        folders: dict[tuple[str, str], list[Found]] = defaultdict(list)
        for each in found:
            if each.file.path in self._of_path:
                continue
            if each.host is None:
                self.remember(each.file.path, _safe_run(each.run), None)
            else:
                folders[posixpath.dirname(each.file.path), each.run].append(each)

        runs_before = dict(self._run_of_folder)
        for (folder, wanted), profiles in folders.items():
            hosts = [_safe_host(each.host or "") for each in profiles]
            run = runs_before.get(folder) or next(
                run for run in _variants(_safe_run(wanted)) if self._hosts[run].isdisjoint(hosts)
            )
            for each, host in zip(profiles, hosts, strict=True):
                free = next(name for name in _variants(host) if name not in self._hosts[run])
                self.remember(each.file.path, run, free)

    def merge_runs(self, seconds: float, movable: Container[str]) -> None:
        """Moves the hosts of a capture into its earliest folder's run.

        Sibling runs are one capture if the times in their names are close and no host is in both.
        """
        captures: dict[str, list[tuple[datetime, str]]] = defaultdict(list)
        for run in filter(self._hosts.get, self._hosts):
            parent, name = posixpath.split(run)
            with suppress(ValueError):
                time = datetime.strptime(name.replace("-", "_"), "%Y_%m_%d_%H_%M_%S")
                captures[parent].append((time, run))

        target: dict[str, str] = {}
        for siblings in captures.values():
            (began, first), *later = sorted(siblings)
            hosts = set(self._hosts[first])
            for time_of_run, run in later:
                if (time_of_run - began).total_seconds() > seconds or hosts & self._hosts[run]:
                    began, first, hosts = time_of_run, run, set()
                hosts |= self._hosts[run]
                target[run] = first
        for path, (run, host) in list(self._of_path.items()):
            if host is not None and path in movable and target.get(run, run) != run:
                self._hosts[run].discard(host)
                self.remember(path, target[run], host)


def _variants(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}~{number}" for number in count(2))


def safe_name(name: str) -> str:
    """One component of a path below the output folder."""
    name = printable(name).encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
    return name if name.strip(".") else f"_{name}"


def _safe_run(run: str) -> str:
    return "/".join(map(safe_name, run.split("/")))


def _safe_host(host: str) -> str:
    # It must not pass for a part of another host's split trace.
    return re.sub(r"\.(part-\d+)$", r"_\1", safe_name(host))
