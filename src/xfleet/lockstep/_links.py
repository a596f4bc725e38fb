"""Groups whose transfers take longer than those of their like."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xfleet.lockstep._arrays import Floats, Indices, lower_median, members_of, quantile_by
from xfleet.lockstep._matching import Meetings
from xfleet.lockstep._recording import Recording

_SLOWER = 1.3
_MINOR = 0.05  # Of the worst group's loss.
_STEADILY = 0.25  # The quantile of its transfers that has to be that slow.


class SlowLink(NamedTuple):
    workers: Indices
    spans: Indices
    loss: Floats  # In each of them.
    collective: int  # The one that loses most.
    slowdown: float  # How many times as long that takes.
    is_alike: bool  # The others are known to send as much.


class _Group(NamedTuple):
    workers: tuple[int, ...]
    spans: Indices
    roles: tuple[int, ...]
    has_size: bool
    usual_ms: float
    quick_ms: float


def slow_links(recording: Recording, meetings: Meetings, role: Indices) -> list[SlowLink]:
    """One for each set of workers. Slow groups that all share some workers are laid to those."""
    found: dict[tuple[int, ...], list[SlowLink]] = defaultdict(list)
    for likes in _like_groups(recording, meetings, role):
        for group, slowdown, is_alike in _slow_among(likes):
            loss = meetings.transfer[group.spans] * (1 - 1 / slowdown)
            op = recording.spans.collective[group.spans[0]]
            link = SlowLink(np.array(group.workers), group.spans, loss, op, slowdown, is_alike)
            found[group.workers].append(link)
    losses = {workers: sum(link.loss.sum() for link in found[workers]) for workers in found}
    worst = max(losses.values(), default=0)
    found = {key: found[key] for key in found if losses[key] > _MINOR * worst}
    if len(found) > 1 and (shared := set.intersection(*map(set, found))):
        found = {tuple(sorted(shared)): [link for links in found.values() for link in links]}
    return [
        max(links, key=lambda link: link.loss.sum())._replace(
            workers=np.array(workers),
            spans=np.concatenate([link.spans for link in links]),
            loss=np.concatenate([link.loss for link in links]),
        )
        for workers, links in found.items()
    ]


def _like_groups(recording: Recording, meetings: Meetings, role: Indices) -> Iterator[list[_Group]]:
    spans, matched = recording.spans, np.flatnonzero(meetings.is_matched)
    if not len(matched):
        return
    group = np.unique(meetings.group[matched], return_inverse=True)[1]
    usual, quick = (quantile_by(group, meetings.transfer[matched], q) for q in (0.5, _STEADILY))
    likes = defaultdict(list)
    for index, some in enumerate(matched[each] for each in members_of(group)):
        one = some[meetings.meeting[some] == meetings.meeting[some[0]]]
        if len(some) == len(one) and recording.work.shape[1] > 1:
            continue  # They met once, which may be a wrong match.
        its = (recording.collectives[each] for each in set(spans.collective[one].tolist()))
        ops = {(each.module, each.name, each.group_size) for each in its}
        size, workers = np.nan_to_num(spans.bytes[some].max()), np.sort(spans.worker[one])
        roles = tuple(sorted(set(role[workers].tolist())))
        likes[frozenset(ops), size].append(
            _Group(tuple(workers.tolist()), some, roles, size > 0, usual[index], quick[index])
        )
    yield from (groups for groups in likes.values() if len(groups) > 1)


def _slow_among(likes: list[_Group]) -> Iterator[tuple[_Group, float, bool]]:
    """Against those of the same roles if there are any, since another stage may send less."""
    by_roles = defaultdict(list)
    for group in likes:
        by_roles[group.roles].append(group)
    for groups in by_roles.values():
        sizes = [len(group.workers) for group in likes if group is not groups[0]]
        if not groups[1:] and len(groups[0].workers) < min(sizes):
            continue  # It may be waiting for a member that was not recorded.
        peers = groups if groups[1:] else likes
        norm = float(lower_median(np.array([group.usual_ms for group in peers])))
        for group in (group for group in groups if group.quick_ms > _SLOWER * norm > 0):
            yield group, group.usual_ms / norm, group.has_size or len(groups) > 1
