"""How far each host's clock is ahead. The members of a collective leave it together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.lockstep._arrays import Floats, Indices, evenly, numbered, quantile_by
from xfleet.lockstep._recording import Candidates, Recording

_VOTERS_PER_GROUP = 6
_MOST_SPANS = 200_000


class _Votes(NamedTuple):
    """Each says that one host's clock is so far ahead of another's."""

    behind: Indices
    ahead: Indices
    offset: Floats
    uncertainty: Floats


def guess_offsets(recording: Recording, candidates: Sequence[Candidates]) -> Floats:
    """Before anything is matched: two series that end a steady time apart are likely peers."""
    host = recording.host[recording.spans.worker]
    alike = defaultdict(list)
    for each in candidates:
        workers = recording.spans.worker[each.spans[:, 0]].tobytes()
        alike[workers, each.collective and each.collective[2:]].append(each)
    chosen = [group[at] for group in alike.values() for at in evenly(len(group), _VOTERS_PER_GROUP)]
    votes = [vote for each in chosen for vote in _votes(recording, each, host[each.spans[:, 0]])]
    return np.nan_to_num(_along_tree(votes, recording.host.max() + 1, everyone=True))


def measure_offsets(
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


def _votes(recording: Recording, candidates: Candidates, host: Indices) -> Iterator[_Votes]:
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
