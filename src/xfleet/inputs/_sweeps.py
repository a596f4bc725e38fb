"""Tells apart the jobs of a sweep whose XSpaces landed in one folder, in the same second."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, pairwise
from statistics import median

from xfleet.inputs._members import Member, sketch
from xfleet.measures import Sketch, are_separate_jobs, collective_drift
from xfleet.storage import Storage

# The hosts of a job mostly stop within milliseconds of each other, and write files of one size.
_LEAST_GAP_SECONDS = 0.02
_TIME_GAP = 0.02  # Of the capture's length.
_SIZE_GAP = 0.1
_OTHER_LENGTH = 1.1  # Real hosts of one job differ by up to 7%.


def jobs_among(storage: Storage, members: Sequence[Member]) -> list[list[Member]]:
    """The members of each job, if those of one capture turn out to be of several. Else none.

    Files are read only if their headers raise a doubt, and all of them only once it is confirmed.
    """
    timed = [each for each in members if each.header.ended and not each.header.is_of_a_process]
    suspects = filter(None, (sketch(storage, each) for each in dict.fromkeys(_suspects(timed))))
    if not any(are_separate_jobs(*pair, hosts=len(timed)) for pair in combinations(suspects, 2)):
        return []
    left = {member: found for member in timed if (found := sketch(storage, member))}
    jobs = []
    while left:
        jobs.append(_job_of_first(left))
        left = {member: left[member] for member in left if member not in jobs[-1]}
    return jobs


def _job_of_first(sketches: Mapping[Member, Sketch]) -> list[Member]:
    """Those whose collectives end with the first one's are the first to get a place in its job."""
    first, *others = sketches
    job = [first]
    for other in sorted(others, key=lambda each: collective_drift(sketches[first], sketches[each])):
        if not are_separate_jobs(sketches[first], sketches[other], hosts=len(job) + 1):
            job.append(other)
    return job


def _suspects(members: Sequence[Member]) -> Iterator[Member]:
    """The two extremes of each trait in which the hosts do not look like one job's."""
    if len(members) < 2:
        return
    ends = [each.header.ended or 0 for each in members]
    lengths = [end - (each.header.began or 0) for each, end in zip(members, ends, strict=True)]
    sizes = [math.log1p(each.file.size) for each in members]
    seconds = max(_LEAST_GAP_SECONDS, _TIME_GAP * median(lengths))
    for trait, is_odd in [
        (lengths, _has_groups(lengths, seconds) or max(lengths) > _OTHER_LENGTH * min(lengths)),
        (ends, _has_groups(ends, seconds)),
        (sizes, _has_groups(sizes, _SIZE_GAP)),
    ]:
        if is_odd:
            yield from (members[trait.index(extreme(trait))] for extreme in (min, max))


def _has_groups(values: Sequence[float], gap: float) -> bool:
    """Whether gaps part them into several groups. One host that strays is not a group."""
    cuts = [at for at, (low, high) in enumerate(pairwise(sorted(values)), 1) if high - low > gap]
    return sum(end - start > 1 for start, end in pairwise([0, *cuts, len(values)])) > 1
