"""Workers that run the same collectives as often have one role, such as a pipeline's stage."""

import numpy as np

from xfleet.lockstep._arrays import Indices, Mask, lower_median, members_of, numbered
from xfleet.lockstep._matching import Meetings
from xfleet.lockstep._recording import Recording

_PAIRWISE = ("send", "recv", "send-recv", "permute")


def roles_of(recording: Recording) -> Indices:
    """What a worker runs only now and then, or only the name of it, makes no other role."""
    spans, (workers, steps) = recording.spans, recording.work.shape
    if not len(spans.step):
        return np.zeros(workers, np.intp)
    kind = numbered(np.array([each.kind for each in recording.collectives]))[spans.collective]
    counts = np.zeros((steps, workers, kind.max() + 1))
    np.add.at(counts, (spans.step, spans.worker, kind), 1)
    usual = lower_median(counts[np.unique(spans.step)])
    # The two ends of a pipeline send and receive as often, but begin with a different one.
    is_pairwise = np.isin([each.kind for each in recording.collectives], _PAIRWISE)
    chosen = np.flatnonzero(is_pairwise[spans.collective] & (usual[spans.worker, kind] > 0))
    chosen = chosen[np.argsort(spans.start[chosen], kind="stable")]
    first = np.full(workers, -1)
    present, earliest = np.unique(spans.worker[chosen], return_index=True)
    first[present] = kind[chosen[earliest]]
    return numbered(first, *usual.T)


def with_stage_apart(
    recording: Recording, meetings: Meetings, role: Indices, late: Mask
) -> Indices:
    """A pipeline's middle stages look alike. Late workers that fill a group of theirs are one."""
    spans = recording.spans
    is_pairwise = np.isin([each.kind for each in recording.collectives], _PAIRWISE)
    if not (late.any() and is_pairwise.any()):
        return role
    chosen = meetings.is_matched & ~is_pairwise[spans.collective]
    memberships = np.unique(meetings.group[chosen] * len(role) + spans.worker[chosen])
    group, worker = np.divmod(memberships, len(role))
    is_apart = np.zeros(len(role), bool)
    for some in members_of(group):
        members = worker[some]
        is_a_stage = len(set(role[members])) == 1 < len(set(recording.host[members]))
        is_apart[members] |= is_a_stage and late[members].all()
    return numbered(role, is_apart)
