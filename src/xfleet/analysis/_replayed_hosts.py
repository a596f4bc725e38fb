"""Which hosts of a large run are replayed, and which of those stands in for each of the others."""

import numpy as np

from xfleet.analysis._stragglers import Lockstep, lockstep_of, stragglers
from xfleet.lockstep import PAIRWISE, Indices, evenly, lags, members_of
from xfleet.run import Run


def replayed_hosts(run: Run, most: int) -> dict[str, list[str]]:
    """Each with the others that it stands for.

    A step waits for its latest hosts, so those are all there. The rest are alike, or they would
    be among the latest, and a few of each role stand for them.
    """
    lockstep = lockstep_of(run)
    hosts = lockstep.hosts if lockstep else sorted({h for kind in run.kinds for h in kind.hosts})
    if len(hosts) <= most or not lockstep:
        return {hosts[at]: [] for at in evenly(len(hosts), most)}
    host, judgement = lockstep.recording.host, lockstep.judgement
    lateness, role = np.zeros(len(hosts)), np.zeros(len(hosts), np.intp)
    np.maximum.at(lateness, host, lags(judgement.own, judgement.role).clip(0).mean(axis=1))
    role[host] = judgement.role
    named = [hosts.index(f.hosts[0]) for f in stragglers(run) if {*f.hosts} & {*hosts}]
    latest = [*dict.fromkeys([*named[: most // 4], *np.argsort(-lateness).tolist()])][: most // 2]

    roles = [np.setdiff1d(peers, latest) for peers in members_of(role)]
    usual = [peers[evenly(len(peers), max(most // 2 // len(roles), 1))] for peers in roles]
    # A stage cannot be replayed without the others of its pipeline.
    in_turn = [
        each[at] for at in range(most) for each in [*usual, np.array(latest)] if at < len(each)
    ]
    pipeline, chosen = _pipelines(lockstep), set[int]()
    for at in in_turn:
        wider = chosen | {*np.flatnonzero(pipeline == pipeline[at]).tolist()}
        chosen = wider if len(wider) <= most else chosen | {at} if len(chosen) < most else chosen

    stands_for = {hosts[at]: list[str]() for at in sorted(chosen)}
    for peers in roles:
        stand_ins = [at for at in peers.tolist() if at in chosen] or [*chosen]
        for turn, at in enumerate(at for at in peers.tolist() if at not in chosen):
            stands_for[hosts[stand_ins[turn % len(stand_ins)]]].append(hosts[at])
    return stands_for


def _pipelines(lockstep: Lockstep) -> Indices:
    """For each host, a number that it shares with all that it sends to or receives from."""
    recording, meeting = lockstep.recording, lockstep.judgement.meetings.meeting
    is_pairwise = np.isin([each.kind for each in recording.collectives], PAIRWISE)
    spans = np.flatnonzero(is_pairwise[recording.spans.collective] & (meeting >= 0))
    host, number = recording.host[recording.spans.worker], np.arange(len(lockstep.hosts))
    for one, other in np.unique([host[spans], host[meeting[spans]]], axis=1).T:
        number[number == number[one]] = number[other]
    return number
