"""Finds the spans of different workers that are one execution of a collective: a meeting.

Its members leave it together, which also shows how far each host's clock is ahead.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.lockstep._arrays import (
    evenly,
    greatest_by,
    members_of,
    numbered,
    place_in_run,
    quantile_by,
)
from xfleet.lockstep._recording import Collective, Floats, Indices, Mask, Recording

_SAMPLED = 16
_VOTERS_PER_GROUP = 6
_MOST_SPANS = 200_000
_ROUNDS = 3
_PLACES_TRIED = 2
PAIRWISE = ("send", "recv", "send-recv")
_UNNAMED = ("other", "wait")  # These may be between pairs, or among a whole group.
_DIRECTIONS = {"send": 1, "recv": -1}
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


class Meetings(NamedTuple):
    """Each field has an entry for each span, except `offsets`."""

    meeting: Indices  # -1 if it has no peer.
    group: Indices  # The same for the meetings of one collective among the same workers.
    wait: Floats  # Until the last member arrived. NaN if it has no peer.
    transfer: Floats  # From then on.
    offsets: Floats  # How far each host's clock is ahead, or NaN.

    @property
    def is_matched(self) -> Mask:
        return self.meeting >= 0


class _Candidates(NamedTuple):
    """Series that may belong together: they have as many executions in each step.

    An op keeps its peers from step to step, so its executions are compared as whole series.
    """

    collective: Collective | None
    """None for sends and receives, whose peers have other names."""
    spans: Indices
    """A row for each series."""

    @property
    def sample(self) -> Indices:
        """Enough of the columns to tell who ends with whom."""
        return self.spans[:, evenly(self.spans.shape[1], _SAMPLED)]


def match_collectives(recording: Recording) -> Meetings:
    spans = recording.spans
    candidates = _candidates_in(recording) if len(spans.start) else []
    guess = _guess_offsets(recording, candidates)
    matcher = _Matcher(recording, candidates, guess)
    if guess.any() and matcher.is_sound().mean() < thresholds.MATCHED_SHARE_TO_TRUST_OFFSETS:
        # Series may be steady without being peers, so the clocks may have been right after all.
        as_stated = _Matcher(recording, candidates, np.zeros_like(guess))
        matcher = max([as_stated, matcher], key=_Matcher.links)
    if matcher.mixed:
        # Groups that meet at different times look like clocks that differ. Try each as the truth.
        guesses = [
            np.zeros_like(guess),
            *(_guess_offsets(recording, [each]) for each in matcher.mixed),
        ]
        matcher = max(
            [*(_Matcher(recording, candidates, g) for g in guesses), matcher], key=_Matcher.links
        )
    # Matches give better offsets, and those give better matches.
    error = matcher.offsets - matcher.ahead
    if (error := np.nan_to_num(error - error[np.isfinite(error).argmax()])).any():
        matcher = _Matcher(recording, candidates, matcher.ahead + error)
    last_start = greatest_by(matcher.meeting + 1, matcher.start)
    wait = np.minimum(last_start, matcher.end) - matcher.start
    wait[matcher.meeting < 0] = np.nan
    transfer = spans.end - spans.start - wait
    return Meetings(matcher.meeting, matcher.group, wait, transfer, matcher.offsets)


def _candidates_in(recording: Recording) -> list[_Candidates]:
    spans, (workers, steps) = recording.spans, recording.work.shape
    firsts = np.flatnonzero(place_in_run(spans.collective, spans.worker) == 0)
    lengths = np.diff(firsts, append=len(spans.step))
    weights = np.random.default_rng(0).integers(0, 1 << 40, (steps,))
    counts_hash = np.add.reduceat(weights[spans.step], firsts)
    alike: dict[tuple[int, int, int], list[int]] = defaultdict(list)
    series = np.stack([firsts, spans.collective[firsts], lengths, counts_hash])
    for first, index, length, counts in zip(*series.tolist(), strict=True):
        alike[index, length, counts].append(first)

    found, lengths_of = [], defaultdict(set)
    for index, length, _ in alike:
        lengths_of[index].add(length)
    pairwise: dict[tuple[int, int], list[int]] = defaultdict(list)
    for (index, length, counts), starts in alike.items():
        collective = recording.collectives[index]
        # NCCL's one kernel for all three is an all-to-all only if everyone runs it alike.
        is_send_or_recv = collective.kind == "send-recv" and len(starts) < workers
        # The ends of a pipeline run it half as often as the stages between them.
        is_uneven = 2 * max(lengths_of[index]) > 3 * min(lengths_of[index])
        is_send_or_recv |= collective.kind in _UNNAMED and is_uneven
        if collective.kind in _DIRECTIONS or is_send_or_recv:
            pairwise[length, counts] += starts
        else:
            found.append(_Candidates(collective, np.add.outer(starts, np.arange(length))))
    for (length, _), starts in pairwise.items():
        found.append(_Candidates(None, np.add.outer(starts, np.arange(length))))
    return [each for each in found if len(each.spans) > 1 or each.collective is None]


class _Matcher:
    """Tells by their timing which spans are peers, once the clocks are known."""

    def __init__(
        self, recording: Recording, candidates: Sequence[_Candidates], ahead: Floats
    ) -> None:
        """Takes each host's clock to be so far `ahead`."""
        spans = self._spans = recording.spans
        self.ahead, shift = ahead, ahead[recording.host[spans.worker]]
        self.start, self.end = spans.start - shift, spans.end - shift
        self._slack_ms = thresholds.CLOCK_SLACK * recording.step_ms
        self._most_slack_ms = thresholds.MOST_CLOCK_SLACK * recording.step_ms
        self._ending_together = 1 if recording.has_devices else thresholds.LEAST_PEER_OVERLAP
        directions = [_DIRECTIONS.get(each.kind, 0) for each in recording.collectives]
        self._direction = np.array(directions, np.int8)[spans.collective]
        self._partitions: dict[tuple[bytes, bytes], list[Indices]] = {}
        self.mixed: list[_Candidates] = []
        """Of kernels that serve several groups: the places in a step with the longest waits."""
        self.meeting = self._match(candidates)
        self.group = _groups_of(recording, self.meeting)
        self.offsets = _measure_offsets(recording, self.meeting, self.group, ahead)

    def is_sound(self) -> Mask:
        """Which spans are matched. Any two may overlap, so a pair must also end together."""
        meeting = self.meeting + 1
        is_tight = greatest_by(meeting, self.end) - self.end < self._slack_ms
        return (meeting > 0) & (is_tight | (np.bincount(meeting)[meeting] > 2))

    def links(self) -> int:
        """How many spans have soundly joined another."""
        return int(self.is_sound().sum() - np.sum(self.meeting == np.arange(len(self.meeting))))

    def _match(self, candidates: Sequence[_Candidates]) -> Indices:
        """Numbers a meeting by one of its spans."""
        meeting = np.full(len(self.start), -1)
        for each in candidates:
            if each.collective:
                for spans, groups in self._groups_by_place(each):
                    for members in groups:
                        meeting[spans[members]] = spans[members[0]]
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

    def _groups_by_place(self, candidates: _Candidates) -> Iterator[tuple[Indices, list[Indices]]]:
        """One kernel may serve several groups, each at its own places in a step."""
        groups, spans = self._groups(candidates), candidates.spans
        place = place_in_run(self._spans.step[spans[0]])
        is_one_group = len(groups) == 1 and len(groups[0]) == len(spans)
        # An op of XLA has one group. And a single step has too little to tell groups apart.
        is_of_xla = bool(candidates.collective and candidates.collective.module)
        if is_one_group or is_of_xla or place.max() + 1 in (1, len(place)):
            yield spans, groups
            return
        places = [candidates._replace(spans=spans[:, columns]) for columns in members_of(place)]
        duration = self.end - self.start
        longest = sorted([*self.mixed, *places], key=lambda each: -duration[each.spans].mean())
        self.mixed = longest[:_PLACES_TRIED]
        yield from ((each.spans, self._groups(each)) for each in places)

    def _groups(self, candidates: _Candidates) -> list[Indices]:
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
        is_member &= np.quantile(apart, self._ending_together, axis=1) <= max(
            self._most_slack_ms, 4 * tolerance
        )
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


class _Votes(NamedTuple):
    """Each says that one host's clock is so far ahead of another's."""

    behind: Indices
    ahead: Indices
    offset: Floats
    uncertainty: Floats


def _guess_offsets(recording: Recording, candidates: Sequence[_Candidates]) -> Floats:
    """Before anything is matched: two series that end a steady time apart are likely peers."""
    host = recording.host[recording.spans.worker]
    alike = defaultdict(list)
    for each in candidates:
        workers = recording.spans.worker[each.spans[:, 0]].tobytes()
        alike[workers, each.collective and each.collective[2:]].append(each)
    chosen = [group[at] for group in alike.values() for at in evenly(len(group), _VOTERS_PER_GROUP)]
    votes = [vote for each in chosen for vote in _votes(recording, each, host[each.spans[:, 0]])]
    return np.nan_to_num(_along_tree(votes, recording.host.max() + 1, everyone=True))


def _measure_offsets(
    recording: Recording, meeting: Indices, group: Indices, guess: Floats
) -> Floats:
    """From matched spans. NaN for a host that shares no collective with the others."""
    spans, hosts = recording.spans, recording.host.max() + 1
    host, matched = recording.host[spans.worker], np.flatnonzero(meeting >= 0)
    by_meeting = matched[np.lexsort((host[matched], meeting[matched]))]
    leader = by_meeting[np.searchsorted(meeting[by_meeting], meeting[by_meeting])]
    remote = np.flatnonzero(host[by_meeting] != host[leader])
    if not len(remote):
        return np.full(hosts, np.nan)
    remote = remote[evenly(len(remote), _MOST_SPANS)]
    leader, member = leader[remote], by_meeting[remote]
    # A host may always leave one collective late, so each votes apart, if it recurs enough.
    pair = numbered(host[leader], host[member], group[member])
    pair = numbered(host[leader], host[member], np.where(np.bincount(pair)[pair] < 3, -1, pair))
    lead = spans.end[member] - spans.end[leader]
    offset = quantile_by(pair, lead)
    jitter = quantile_by(pair, np.abs(lead - offset[pair]), 0.75)
    first = np.unique(pair, return_index=True)[1]
    behind, ahead = host[leader[first]], host[member[first]]
    # Ragged ends do not overrule the clocks themselves, nor a guess from steadier ones.
    for prior in (guess[ahead] - guess[behind], 0):
        offset = np.where(np.abs(offset - prior) <= 2 * jitter, prior, offset)
    uncertainty = (jitter + thresholds.LEAST_CLOCK_JITTER_MS) / np.sqrt(np.bincount(pair))
    return _along_tree([_Votes(behind, ahead, offset, uncertainty)], hosts)


def _votes(recording: Recording, candidates: _Candidates, host: Indices) -> Iterator[_Votes]:
    end = recording.spans.end[candidates.sample]
    series, length = end.shape
    is_stated = bool(candidates.collective and candidates.collective.group_name)

    def relative_to(other: Indices) -> _Votes:
        lead = end - end[other]
        offset = np.median(lead, axis=1)
        jitter = np.quantile(np.abs(lead - offset[:, None]), 0.9, axis=1)
        jitter += thresholds.LEAST_CLOCK_JITTER_MS
        error = jitter if length > 1 else np.full(series, recording.step_ms)
        penalty = thresholds.SMALL_OFFSET_PREFERENCE * np.abs(offset)
        return _Votes(host[other], host, offset, error + penalty)

    if candidates.collective:  # As one group, which is only as likely as its least steady member.
        votes = relative_to(np.zeros(series, np.intp))
        worst = 0 if is_stated else votes.uncertainty.max()
        yield votes._replace(uncertainty=np.full(series, worst))
    if not is_stated and length > 1 and series > 1 and len(set(host)) > 1:
        from scipy.spatial import KDTree  # Which takes long to import.

        rhythm = end - np.median(end - end.mean(axis=0), axis=1, keepdims=True)
        for nearest in KDTree(rhythm).query(rhythm, k=min(series, 3))[1].T:
            votes = relative_to(nearest)
            # Among many short series, members are steady by chance.
            yield votes._replace(uncertainty=votes.uncertainty * series ** (1 / (length - 1)))


def _along_tree(votes: Sequence[_Votes], hosts: int, *, everyone: bool = False) -> Floats:
    """Joins hosts by the most certain votes. The first of the largest part is the reference."""
    parts, part = [[host] for host in range(hosts)], list(range(hosts))
    offsets = np.zeros(hosts)
    if votes:
        behind, ahead, offset, uncertainty = map(np.concatenate, zip(*votes, strict=True))
        order = np.argsort(uncertainty, kind="stable")
        for a, b, ms in zip(*(x[order].tolist() for x in (behind, ahead, offset)), strict=True):
            if part[a] == part[b]:
                continue
            if len(parts[part[a]]) < len(parts[part[b]]):
                a, b, ms = b, a, -ms
            moved, parts[part[b]] = parts[part[b]], []
            offsets[moved] += offsets[a] + ms - offsets[b]
            parts[part[a]] += moved
            for host in moved:
                part[host] = part[a]
    known = np.full(hosts, np.nan)
    for members in filter(None, parts if everyone else [max(parts, key=len)]):
        known[members] = offsets[members] - offsets[min(members)]
    return known
