"""Which stage of a pipeline each worker is in."""

import numpy as np

from xfleet.lockstep._arrays import members_of
from xfleet.lockstep._lateness import HANDOVERS
from xfleet.lockstep._matching import PAIRWISE, Meetings
from xfleet.lockstep._recording import Indices, Recording


def stages_of(recording: Recording, meetings: Meetings, role: Indices) -> Indices | None:
    """From 0. None unless workers of several roles hand data on to each other.

    Middle stages share a role, so the order comes from who sends to whom, where that is known.
    """
    kinds = np.array([each.kind for each in recording.collectives], str)[recording.spans.collective]
    if not (role.any() and np.isin(kinds, HANDOVERS).any()):
        return None
    if (along := _places_in_chains(recording, meetings, kinds)) is not None:
        return along
    first_worker = np.unique(role, return_index=True)[1]
    return np.argsort(np.argsort(first_worker))[role]


def _places_in_chains(
    recording: Recording, meetings: Meetings, kinds: np.ndarray
) -> Indices | None:
    """None unless the sends and receives join all the workers in chains of one length."""
    spans, workers = recording.spans, len(recording.host)
    chosen = np.flatnonzero(np.isin(kinds, PAIRWISE) & meetings.is_matched)
    chosen = chosen[np.bincount(meetings.meeting[chosen])[meetings.meeting[chosen]] == 2]
    pairs = spans.worker[chosen[np.argsort(meetings.meeting[chosen], kind="stable")]].reshape(-1, 2)
    neighbours: list[set[int]] = [set() for _ in range(workers)]
    for one, other in np.unique(pairs, axis=0).tolist():
        neighbours[one].add(other)
        neighbours[other].add(one)
    if not all(len(each) in (1, 2) for each in neighbours):
        return None

    firsts = (chosen[at][spans.end[chosen[at]].argmin()] for at in members_of(spans.worker[chosen]))
    sends_first = {int(spans.worker[span]) for span in firsts if kinds[span] == "send"}
    ends = (worker for worker in range(workers) if len(neighbours[worker]) == 1)
    place = np.full(workers, -1)
    for end in sorted(ends, key=lambda worker: worker not in sends_first):
        ahead, count = {end}, 0
        while ahead := {worker for worker in ahead if place[worker] < 0}:
            place[worker := ahead.pop()] = count
            ahead, count = neighbours[worker], count + 1
    return place if place.min() == 0 and not np.ptp(np.bincount(place)) else None
