"""Finds the spans of different workers that are one execution of a collective: a meeting."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.lockstep._arrays import Floats, Indices, Mask, greatest_by, numbered, place_in_run
from xfleet.lockstep._clocks import guess_offsets, measure_offsets
from xfleet.lockstep._recording import Candidates, Recording

_ROUNDS = 3
_DIRECTIONS = {"send": 1, "recv": -1}
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


class Meetings(NamedTuple):
    """An entry for each span, but for `offsets`."""

    meeting: Indices  # -1 if it has no peer.
    group: Indices  # The same for the meetings of one collective among the same workers.
    wait: Floats  # Until the last member arrived. NaN if it has no peer.
    transfer: Floats  # From then on.
    offsets: Floats  # How far each host's clock is ahead, or NaN.

    @property
    def is_matched(self) -> Mask:
        return self.meeting >= 0


def match_collectives(recording: Recording) -> Meetings:
    spans = recording.spans
    candidates = _candidates_in(recording) if len(spans.start) else []
    matcher = _Matcher(recording, candidates, guess := guess_offsets(recording, candidates))
    if guess.any() and matcher.is_sound().mean() < thresholds.MATCHED_SHARE_TO_TRUST_OFFSETS:
        # Series may be steady without being peers, so the clocks may have been right after all.
        as_stated = _Matcher(recording, candidates, np.zeros_like(guess))
        matcher = max([as_stated, matcher], key=_Matcher.links)
    # Matches give better offsets, and those give better matches.
    error = matcher.offsets - matcher.ahead
    if (error := np.nan_to_num(error - error[np.isfinite(error).argmax()])).any():
        matcher = _Matcher(recording, candidates, matcher.ahead + error)
    meeting, group, offsets = matcher.meeting, matcher.group, matcher.offsets

    last_start = greatest_by(meeting + 1, matcher.start)
    wait = np.where(meeting < 0, np.nan, np.minimum(last_start, matcher.end) - matcher.start)
    return Meetings(meeting, group, wait, spans.end - spans.start - wait, offsets)


def _candidates_in(recording: Recording) -> list[Candidates]:
    spans, (workers, steps) = recording.spans, recording.work.shape
    firsts = np.flatnonzero(place_in_run(spans.collective, spans.worker) == 0)
    lengths = np.diff(firsts, append=len(spans.step))
    weights = np.random.default_rng(0).integers(0, 1 << 40, (steps,))
    counts_hash = np.add.reduceat(weights[spans.step], firsts)
    alike: dict[tuple[int, int, int], list[int]] = defaultdict(list)
    series = np.stack([firsts, spans.collective[firsts], lengths, counts_hash])
    for first, index, length, counts in zip(*series.tolist(), strict=True):
        alike[index, length, counts].append(first)

    found = []
    pairwise: dict[tuple[int, int], list[int]] = defaultdict(list)
    for (index, length, counts), starts in alike.items():
        collective = recording.collectives[index]
        # NCCL's one kernel for all three is an all-to-all only if everyone runs it alike.
        if collective.kind in ("send", "recv") or (
            collective.kind == "send-recv" and len(starts) < workers
        ):
            pairwise[length, counts] += starts
        else:
            found.append(Candidates(collective, np.add.outer(starts, np.arange(length))))
    for (length, _), starts in pairwise.items():
        found.append(Candidates(None, np.add.outer(starts, np.arange(length))))
    return [each for each in found if len(each.spans) > 1 or each.collective is None]


class _Matcher:
    """Tells by their timing which spans are peers, once the clocks are known."""

    def __init__(
        self, recording: Recording, candidates: Sequence[Candidates], ahead: Floats
    ) -> None:
        """Takes each host's clock to be so far `ahead`."""
        spans = self._spans = recording.spans
        self.ahead, shift = ahead, ahead[recording.host[spans.worker]]
        self.start, self.end = spans.start - shift, spans.end - shift
        self._slack_ms = thresholds.CLOCK_SLACK * recording.step_ms
        self._most_slack_ms = thresholds.MOST_CLOCK_SLACK * recording.step_ms
        directions = [_DIRECTIONS.get(each.kind, 0) for each in recording.collectives]
        self._direction = np.array(directions, np.int8)[spans.collective]
        self._partitions: dict[tuple[bytes, bytes], list[Indices]] = {}
        self.meeting = self._match(candidates)
        self.group = _groups_of(recording, self.meeting)
        self.offsets = measure_offsets(recording, self.meeting, self.group, ahead)

    def is_sound(self) -> Mask:
        """Which spans are matched. Any two may overlap, so a pair must also end together."""
        meeting = self.meeting + 1
        is_tight = greatest_by(meeting, self.end) - self.end < self._slack_ms
        return (meeting > 0) & (is_tight | (np.bincount(meeting)[meeting] > 2))

    def links(self) -> int:
        """How many spans have soundly joined another."""
        return int(self.is_sound().sum() - np.sum(self.meeting == np.arange(len(self.meeting))))

    def _match(self, candidates: Sequence[Candidates]) -> Indices:
        """Numbers a meeting by one of its spans."""
        meeting = np.full(len(self.start), -1)
        for each in candidates:
            if each.collective:
                for members in self._groups(each):
                    meeting[each.spans[members]] = each.spans[members[0]]
            elif self._direction[each.spans].all():  # Else a series mixes all its peers.
                one, other = (each.spans[side] for side in self._pairs(each.sample))
                meeting[one] = meeting[other] = one
        # One op may have had several peers in turn, so try what is left span by span.
        pairwise = [each.spans.ravel() for each in candidates if not each.collective]
        left = np.concatenate([np.empty(0, np.intp), *pairwise])
        left = left[meeting[left] < 0]
        one, other = (left[side] for side in self._pairs(left[:, None]))
        meeting[one] = meeting[other] = one
        return self._split(meeting)

    def _split(self, meeting: Indices) -> Indices:
        """Groups that mostly end together are taken for one, and split where one is late."""
        broken = np.flatnonzero(self._is_broken(meeting) & (meeting >= 0))
        broken = broken[np.lexsort((self.end[broken], meeting[broken]))]
        opens = np.diff(self.end[broken], prepend=-np.inf) > self._most_slack_ms
        opens |= place_in_run(meeting[broken]) == 0
        meeting[broken] = broken[opens][np.cumsum(opens) - 1]
        is_alone = np.bincount(meeting + 1)[meeting + 1] == 1
        return np.where(is_alone | self._is_broken(meeting), -1, meeting)

    def _is_broken(self, meeting: Indices) -> Mask:
        apart = greatest_by(meeting + 1, self.start) + greatest_by(meeting + 1, -self.end)
        return apart > self._most_slack_ms

    def _groups(self, candidates: Candidates) -> list[Indices]:
        assert candidates.collective
        everyone, sample = np.arange(len(candidates.spans)), candidates.sample
        if candidates.collective.group_name:
            return [everyone]
        size = candidates.collective.group_size
        # Ops that agree on the first group are likely on the same axis of the mesh.
        workers, first = self._spans.worker[sample[:, 0]], self._with_the_first(sample, size)
        key = workers.tobytes(), first.tobytes()
        if not self._fits(self._partitions.get(key, []), sample):
            self._partitions[key] = list(self._partition(sample, size))
        return self._partitions[key]

    def _fits(self, groups: Sequence[Indices], sample: Indices) -> bool:
        if sum(map(len, groups)) < len(sample):
            return False
        leaders = np.repeat([members[0] for members in groups], list(map(len, groups)))
        distance = np.abs(self.end[sample[np.concatenate(groups)]] - self.end[sample[leaders]])
        return bool(np.median(distance, axis=1).max() <= self._slack_ms)

    def _partition(self, sample: Indices, size: int | None) -> Iterator[Indices]:
        left = np.arange(len(sample))
        while len(left) > 1:
            is_member = self._with_the_first(sample[left], size)
            if is_member.sum() > 1:
                yield left[is_member]
            left = left[~is_member]

    def _with_the_first(self, sample: Indices, size: int | None) -> Mask:
        """The series that end with the first one."""
        apart = np.abs(self.end[sample] - self.end[sample[0]])
        distance = np.where(self._overlap(sample, sample[:1]), np.median(apart, axis=1), np.inf)
        distance[0] = -1
        nearest = np.argsort(distance, kind="stable")[: max(size or len(sample), 2)]
        nearest = nearest[np.isfinite(distance[nearest])]
        transfer = np.median((self.end - self.start)[sample[nearest]].min(axis=0))
        usual = thresholds.GROUP_DISTANCE_FACTOR * distance[nearest[1:2]].sum()
        ragged = thresholds.COLLECTIVE_END_SPREAD * transfer
        tolerance = max(self._slack_ms, ragged, min(usual, 2 * transfer))
        # Cut at the widest gap about there, so as not to cut through another group.
        inner, outer = distance[nearest], np.append(distance[nearest[1:]], np.inf)
        gaps = np.where((inner <= 1.5 * tolerance) & (outer > tolerance), outer - inner, 0)
        is_member = np.isin(np.arange(len(sample)), nearest[: gaps.argmax() + 1])
        # One step in which it ended far from the first shows that it only seemed to be a member.
        is_member &= apart.max(axis=1) <= max(self._most_slack_ms, 4 * tolerance)
        return is_member

    def _overlap(self, one: Indices, other: Indices) -> Mask:
        """No member can leave before all have come."""
        apart = np.maximum(self.start[one], self.start[other])
        apart -= np.minimum(self.end[one], self.end[other])
        overlap: Mask = (apart <= self._slack_ms).mean(axis=-1) >= thresholds.LEAST_PEER_OVERLAP
        return overlap & (apart <= self._most_slack_ms).all(axis=-1)

    def _pairs(self, sample: Indices) -> tuple[Indices, Indices]:
        """Series of sends and receives, of which each is the nearest to the other."""
        partner, worker = np.full(len(sample), -1), self._spans.worker[sample[:, 0]]
        direction = self._direction[sample[:, 0]]
        for _ in range(_ROUNDS):
            if len(left := np.flatnonzero(partner < 0)) < 2:
                break
            from scipy.spatial import KDTree  # Which takes long to import.

            end = self.end[sample[left]]
            near = left[KDTree(end).query(end, k=min(len(left), 6))[1]]
            fits = worker[near] != worker[left, None]
            fits &= direction[near] * direction[left, None] < 1
            fits &= self._overlap(sample[near], sample[left, None])
            choice = np.full(len(sample) + 1, -1)
            nearest = near[np.arange(len(left)), fits.argmax(axis=1)]
            choice[left] = np.where(fits.any(axis=1), nearest, -1)
            mutual = left[choice[choice[left]] == left]
            partner[mutual] = choice[mutual]
        one = np.flatnonzero(partner > np.arange(len(sample)))
        return one, partner[one]


def _groups_of(recording: Recording, meeting: Indices) -> Indices:
    spans = recording.spans
    series = spans.collective * len(recording.host) + spans.worker
    members = np.zeros(meeting.max(initial=0) + 2, np.uint64)  # A hash of each meeting's.
    np.add.at(members, meeting, (series.astype(np.uint64) * _SCRAMBLE + 1) ** 3)
    return np.where(meeting < 0, -1, numbered(members)[meeting])
