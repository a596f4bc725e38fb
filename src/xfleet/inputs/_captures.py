"""Sorts profiles into captures: the hosts of one job that recorded together."""

import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from xfleet.inputs._file_names import host_in, job_folder_of, time_in, unnumbered
from xfleet.inputs._members import (
    MOMENT_SECONDS,
    Member,
    is_refused,
    may_be_simultaneous,
    overlap,
    seconds_apart,
    sketch,
)
from xfleet.inputs._sweeps import jobs_among
from xfleet.measures import (
    Sketch,
    are_separate_jobs,
    are_unlike,
    collective_drift,
    could_be_one_job,
)
from xfleet.readers import Header
from xfleet.storage import Storage
from xfleet.xspace import YEAR_2001_SECONDS

_FURTHEST_APART_SECONDS = 600
_RESTART_SECONDS = 30  # No job starts again sooner, and few clocks are further off.
_SURELY_A_JOB = 8  # Traces that began together and are alike. The others are then not read twice.
_MEMBERS_TRIED = 3  # For one that can be read, to stand for its capture.


@dataclass(eq=False)
class Capture:
    run: str | None = None  # None until it is named.
    members: list[Member] = field(default_factory=list)
    header: Header = field(default_factory=Header)  # That of the member that began first.
    world_size: int | None = None
    _by_who: dict[str, Member] = field(default_factory=dict)
    _by_pid: dict[int | None, Member] = field(default_factory=dict)

    @classmethod
    def of(cls, members: Iterable[Member], run: str | None = None) -> "Capture":
        capture = cls(run)
        for member in members:
            capture.add(member)
        return capture

    def add(self, member: Member) -> None:
        self.members.append(member)
        self._by_who[member.who] = self._by_pid[member.header.pid] = member
        self.world_size = self.world_size or member.header.world_size
        if (member.header.began or math.inf) < (self.header.began or math.inf):
            self.header = member.header

    def remove(self, members: Sequence[Member]) -> Sequence[Member]:
        """Returns them."""
        keys = {member.key for member in members}
        staying = [member for member in self.members if member.key not in keys]
        self.members, self.header, self._by_who, self._by_pid = [], Header(), {}, {}
        for member in staying:
            self.add(member)
        return members

    def namesake_of(self, member: Member) -> Member | None:
        return self._by_who.get(member.who)

    def has_room_for(self, member: Member) -> bool:
        """No process records twice at once."""
        header, namesake = member.header, self.namesake_of(member)
        if namesake and (header.is_of_a_process or member.is_rank):
            return False
        if header.is_of_a_process and header.rank is None and header.pid is not None:
            earlier = self._by_pid.get(header.pid)
            return earlier is None or overlap(earlier.header, header) is not False
        # Every host may call its XSpace `localhost`.
        return namesake is None or may_be_simultaneous(namesake.header, header)

    def is_near(self, header: Header, seconds: float = _FURTHEST_APART_SECONDS) -> bool:
        is_long = not header.is_of_a_process and overlap(self.header, header)
        return bool(is_long) or seconds_apart(self.header, header) <= seconds


class Pairing:
    """Adds the new profiles of one folder to its captures, and makes those that are lacking."""

    def __init__(self, storage: Storage, captures: list[Capture], *, at_any_distance: bool) -> None:
        self._storage, self._captures, self._at_any_distance = storage, captures, at_any_distance

    def add(self, new: Sequence[Member]) -> None:
        """Members that the captures had may change places, if they turn out to be of replicas."""
        by_who = _by_who(new)
        pending = [self._checked(member, by_who[member.who]) for member in new]
        pending += [each for member in pending for each in self._released_for(member)]
        by_who = _by_who(pending)

        def in_turn(who: str) -> tuple[bool, int, str]:
            """Whoever has the most lays the captures out, so that one who missed some fits in."""
            members = by_who[who]
            known = sum(capture.namesake_of(members[0]) is not None for capture in self._captures)
            is_placed = members[0].is_readable and members[0].header.began
            return not is_placed, -len(members) - known, who

        for who in sorted(by_who, key=in_turn):
            self._place(by_who[who])
        for split in () if self._at_any_distance else (self._split_restarts, self._split_sweep):
            self._captures += [part for capture in self._captures for part in split(capture)]

    def _split_restarts(self, capture: Capture) -> list[Capture]:
        """New pods may record minutes after others. So, to look at, does a host with a bad clock.

        It is a capture of its own if several agree on their time, or if the job was whole already.
        """
        first, *later = _bursts(capture.members)
        split = []
        for burst in (each for each in later if any(member.is_new for member in each.members)):
            is_apart = min(len(first.members), len(burst.members)) > 1
            if not is_apart and (ours := _sketch_of(self._storage, first)):
                theirs = _sketch_of(self._storage, burst)
                hosts = len(first.members) + len(burst.members)
                is_apart = theirs is not None and not could_be_one_job(ours, theirs, hosts)
            if is_apart:
                capture.remove(burst.members)
                split.append(burst)
        return split

    def _split_sweep(self, capture: Capture) -> list[Capture]:
        """The job of the member that came first stays."""
        if not any(member.is_new for member in capture.members):
            return []
        jobs = jobs_among(self._storage, capture.members)
        return [Capture.of(capture.remove(job)) for job in jobs[1:]]

    def _checked(self, member: Member, namesakes: Sequence[Member]) -> Member:
        """Of two traces that claim one rank at one time, one may be no rank's: a merged one."""
        known = filter(None, (capture.namesake_of(member) for capture in self._captures))
        is_disputed = member.header.rank is not None and any(
            other is not member and may_be_simultaneous(other.header, member.header)
            for other in (*namesakes, *known)
        )
        if is_disputed and is_refused(self._storage, member):
            return member._replace(host=host_in(member.key), is_readable=False)
        return member

    def _released_for(self, member: Member) -> list[Member]:
        """The first of a second replica shows that ranks which came before it may be mixed up."""
        rivals = self._rivals(member) if member.header.rank is not None else []
        namesakes = [capture.namesake_of(member) for capture in rivals]
        if not any(self._ran_at_once(member, each) for each in namesakes) or None in namesakes:
            return []
        readable = (c for c in rivals if all(sketch(self._storage, each) for each in c.members))
        return [each for capture in readable for each in capture.remove(capture.members[1:])]

    def _ran_at_once(self, one: Member, other: Member | None) -> bool:
        if other is None or overlap(one.header, other.header) is False:
            return False
        return _overlap(sketch(self._storage, one), sketch(self._storage, other))

    def _place(self, namesakes: Sequence[Member]) -> None:
        """Those that fit best go first."""
        rivals = {member.key: self._rivals(member) for member in namesakes}
        possible = {
            member.key: [
                c for c in rivals[member.key] if overlap(c.header, member.header) is not False
            ]
            for member in namesakes
        }
        claims = Counter(capture for some in possible.values() for capture in some)
        offers = []
        for member in namesakes:
            has_choice = len(possible[member.key]) > 1
            for capture in (c for c in rivals[member.key] if self._takes(c, member, has_choice)):
                is_contested = has_choice or claims[capture] > 1
                misfit = self._misfit(member, capture, is_contested)
                # A capture that it missed does not get it just because the nearest is full.
                if not misfit.ran_apart or misfit.seconds <= _distance(rivals[member.key], member):
                    offers.append((misfit, member, capture))
        placed = set()
        for _, member, capture in sorted(offers, key=lambda offer: offer[0]):
            if member.key not in placed and capture.has_room_for(member):
                capture.add(member)
                placed.add(member.key)
        made: list[Capture] = []
        for member in sorted(namesakes, key=lambda member: member.header.began or math.inf):
            if member.key not in placed:
                if not (made and made[-1].has_room_for(member)):
                    made.append(Capture())
                made[-1].add(member)
        self._captures += made

    def _takes(self, capture: Capture, member: Member, has_choice: bool) -> bool:
        """Traces with no rank may be of two scripts that were started together. So may XSpaces."""
        if not capture.has_room_for(member):
            return False
        may_be_sweep = has_choice and _is_simultaneous_xspace(member, capture)
        may_be_script = (
            member.is_lone and not self._at_any_distance and len(capture.members) < _SURELY_A_JOB
        )
        if not (may_be_sweep or may_be_script):
            return True
        ours, theirs = sketch(self._storage, member), _sketch_of(self._storage, capture)
        if not (ours and theirs):
            return True
        if may_be_sweep:
            return not are_separate_jobs(ours, theirs, hosts=len(capture.members) + 1)
        # The stages of a pipeline are unlike too, but they share collectives.
        return not are_unlike(ours, theirs) or math.isfinite(collective_drift(ours, theirs))

    def _rivals(self, member: Member) -> list[Capture]:
        """The nearest capture in its reach, and those that began at much the same moment."""
        header = member.header
        # With nothing to say that they are ranks, two traces are likelier one script run twice.
        reach = MOMENT_SECONDS if member.is_lone else _FURTHEST_APART_SECONDS
        near = [
            capture
            for capture in reversed(self._captures)  # One with no clock is likelier to be recent.
            if self._at_any_distance or capture.is_near(header, reach)
            if len({header.world_size, capture.world_size} - {None}) < 2 or not member.is_readable
        ]
        furthest = _distance(near, member) + MOMENT_SECONDS
        return [each for each in near if seconds_apart(each.header, header) <= furthest]

    def _misfit(self, member: Member, capture: Capture, is_contested: bool) -> "_Misfit":
        seconds = seconds_apart(capture.header, member.header)
        if overlap(capture.header, member.header) is False:
            return _Misfit(True, 0, 0, seconds)
        if not (is_contested and member.header.began and capture.header.began):
            return _Misfit(False, 0, 0, seconds)
        if not (member.header.is_of_a_process or _is_simultaneous_xspace(member, capture)):
            return _Misfit(True, 0, 0, seconds)
        ours, theirs = sketch(self._storage, member), _sketch_of(self._storage, capture)
        if not (ours and theirs and _overlap(ours, theirs)):
            return _Misfit(True, 0, 0, seconds)
        words = _words_in(member) & _words_in(capture.members[0])
        return _Misfit(False, collective_drift(ours, theirs), -len(words), seconds)


class _Misfit(NamedTuple):
    """How badly a profile fits in a capture. The strongest evidence is first."""

    ran_apart: bool
    drift: float
    unlike_name: int
    seconds: float


class Parts:
    """Joins the captures that are parts of one.

    Each host names a capture's folder by its own clock, so it may be spread over several. And
    traces that state no rank may have begun a while apart.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._siblings: dict[tuple[str, int], list[Callable[[], Capture]]] = defaultdict(list)
        self._lone: dict[str, list[Capture]] = defaultdict(list)  # By folder.

    def add_sibling(self, first: Member, capture: Callable[[], Capture]) -> None:
        """A capture whose run is named by its time. It is loaded only if another is near it."""
        self._siblings[_slot_of(first)].append(capture)

    def join(self, capture: Capture) -> Capture:
        """The earlier capture that a new one is a part of, with its members. Else that one."""
        first = capture.members[0]
        lone = self._lone[job_folder_of(first.key)] if first.is_lone else []
        if capture.run is None:
            others = [(each, False) for each in lone] + [(e, True) for e in self._near(first)]
            wholes = [
                other
                for other, by_folder in others
                if _recorded_together(self._storage, other, capture, by_folder=by_folder)
            ]
            if wholes:
                whole = min(wholes, key=lambda other: self._drift(other, capture))
                for member in capture.members:
                    whole.add(member)
                return whole
            if time_in(first.run):
                self.add_sibling(first, lambda: capture)
        lone.append(capture)
        return capture

    def _drift(self, one: Capture, other: Capture) -> float:
        ours, theirs = _sketch_of(self._storage, one), _sketch_of(self._storage, other)
        return collective_drift(ours, theirs) if ours and theirs else math.inf

    def _near(self, first: Member) -> list[Capture]:
        parent, slot = _slot_of(first)
        slots = (slot - 1, slot, slot + 1) if time_in(first.run) else ()
        siblings = (load() for each in slots for load in self._siblings[parent, each])
        return [
            each for each in siblings if unnumbered(each.members[0].run) != unnumbered(first.run)
        ]


def _slot_of(member: Member) -> tuple[str, int]:
    seconds = member.header.began or 0
    seconds = seconds if seconds > YEAR_2001_SECONDS else time_in(member.run)
    return posixpath.dirname(member.run), int(seconds // _FURTHEST_APART_SECONDS)


def _recorded_together(storage: Storage, one: Capture, other: Capture, *, by_folder: bool) -> bool:
    """Whether two captures are parts of one: other hosts, the same time and the same program.

    Unless the names of their folders make that likely, it also takes collectives.
    """
    if overlap(one.header, other.header) is False or not one.is_near(other.header):
        return False
    if any(one.namesake_of(each) or not one.has_room_for(each) for each in other.members):
        return False
    ours, theirs = _sketch_of(storage, one), _sketch_of(storage, other)
    if not (ours and theirs):
        return False
    if by_folder and not (ours.has_wall_clock and theirs.has_wall_clock):
        ours, theirs = _timed_by_folder(ours, one), _timed_by_folder(theirs, other)
    return (
        bool(overlap(one.header, other.header) or _overlap(ours, theirs))
        and (by_folder or math.isfinite(collective_drift(ours, theirs)))
        and could_be_one_job(ours, theirs, hosts=len(one.members) + len(other.members))
    )


def _bursts(members: Sequence[Member]) -> list[Capture]:
    """The XSpaces that say when they ended, by when they ran. The run that is known comes first."""
    timed = (m for m in members if m.header.ended and m.is_unranked_xspace)
    bursts: list[Capture] = []
    ended = -math.inf
    for member in sorted(timed, key=lambda member: member.header.began or 0):
        if (member.header.began or 0) > ended + _RESTART_SECONDS:
            bursts.append(Capture())
        bursts[-1].add(member)
        ended = max(ended, member.header.ended or 0)
    bursts.sort(key=lambda burst: all(member.is_new for member in burst.members))
    return bursts or [Capture()]


def _is_simultaneous_xspace(member: Member, capture: Capture) -> bool:
    """Where each rank has a folder, the layout has already said who belongs together."""
    return member.is_unranked_xspace and bool(overlap(capture.header, member.header))


def _by_who(members: Iterable[Member]) -> dict[str, list[Member]]:
    by_who = defaultdict(list)
    for member in sorted(members, key=lambda member: member.key):
        by_who[member.who].append(member)
    return by_who


def _distance(captures: Iterable[Capture], member: Member) -> float:
    return min((seconds_apart(each.header, member.header) for each in captures), default=0)


def _sketch_of(storage: Storage, capture: Capture) -> Sketch | None:
    members = islice((each for each in capture.members if each.is_readable), _MEMBERS_TRIED)
    return next(filter(None, (sketch(storage, member) for member in members)), None)


def _overlap(one: Sketch | None, other: Sketch | None) -> bool:
    return bool(one and other and one.began <= other.ended and other.began <= one.ended)


def _timed_by_folder(found: Sketch, capture: Capture) -> Sketch:
    began = time_in(posixpath.dirname(capture.members[0].key))  # Rounded down.
    return found._replace(began=began, ended=began + 1 + found.ended - found.began)


def _words_in(member: Member) -> set[str]:
    return set(re.split(r"[^A-Za-z0-9]+", posixpath.basename(member.key)))
