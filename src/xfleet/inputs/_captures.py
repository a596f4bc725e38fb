"""Pairs up the profiles that the ranks of one job took at the same time."""

import math
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xfleet.inputs._discovery import FoundFile
from xfleet.inputs._file_names import rank_folder_of, seconds_of
from xfleet.readers import YEAR_2001_SECONDS

_FURTHEST_APART_SECONDS = 600
# With nothing to say that they are ranks, two profiles are more likely one script run twice.
_FURTHEST_APART_WITHOUT_RANKS = 2
_KINETO_BASE_SECONDS = 7_889_238  # Its base time is a multiple of this quarter of a year.


class Member(NamedTuple):
    """Where a profile stands in its job."""

    job: str
    who: str  # Its rank's folder and its host. No capture has the same one twice.
    began: float | None
    is_rank: bool


@dataclass
class Capture:
    run: str | None = None  # None until it is named.
    began: float | None = None
    members: set[str] = field(default_factory=set)
    new: list[FoundFile] = field(default_factory=list)

    def add(self, member: Member) -> None:
        self.members.add(member.who)
        self.began = min(filter(None, [self.began, member.began]), default=None)


def member_of(path: str, host: str, began: float | None) -> Member:
    if ranked := rank_folder_of(path):
        who = f"{ranked.rank}/{host.removeprefix(f'{ranked.rank}-')}"
        return Member(ranked.parent, who, seconds_of(ranked.time) or began, True)
    return Member(posixpath.dirname(path), host, began, host.startswith("rank-"))


def pair_up(new: Sequence[FoundFile], captures: list[Capture], *, at_any_distance: bool) -> None:
    """Adds each new profile of a job to the nearest capture if that lacks it, else to a new one."""
    profiles: dict[str, list[tuple[Member, FoundFile]]] = defaultdict(list)
    for each in sorted(new, key=lambda each: each.key):
        member = member_of(each.key, each.host or "", each.began)
        profiles[member.who].append((member, each))

    def best_fit_first(pair: tuple[Member, FoundFile]) -> tuple[float, float]:
        return min((_apart(each, pair[0]) for each in captures), default=0), pair[0].began or 0

    # Whoever has the most lays the captures out, so that one who missed some still fits in.
    for who in sorted(profiles, key=lambda who: (-len(profiles[who]), who)):
        for member, found in sorted(profiles[who], key=best_fit_first):
            capture = _nearest(captures, member)
            most = _FURTHEST_APART_SECONDS if member.is_rank else _FURTHEST_APART_WITHOUT_RANKS
            if capture is None or (_apart(capture, member) > most and not at_any_distance):
                captures.append(capture := Capture())
            capture.add(member)
            capture.new.append(found)


def _nearest(captures: Sequence[Capture], member: Member) -> Capture | None:
    found = min(captures, key=lambda c: (_apart(c, member), member.who in c.members), default=None)
    return found if found and member.who not in found.members else None


def _apart(capture: Capture, member: Member) -> float:
    if not (capture.began and member.began):
        return 0
    seconds = capture.began - member.began
    are_dates = min(capture.began, member.began) > YEAR_2001_SECONDS
    return abs(seconds if are_dates else math.remainder(seconds, _KINETO_BASE_SECONDS))
