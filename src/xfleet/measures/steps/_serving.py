"""A serving engine's steps. Its marks hold only the forward pass, and not every one of those."""

import numpy as np

from xfleet import thresholds
from xfleet.measures.ops._launches import Launches
from xfleet.measures.ops._plane_ops import PlaneOps
from xfleet.measures.runtimes._marks import NO_REQUESTS, PREFILL, UNKNOWN, serving_mark
from xfleet.measures.steps._marked import marked_by, numbered_as_the_profilers
from xfleet.measures.steps._steps import BETWEEN_REQUESTS, Steps


def serving_steps(host: PlaneOps, launches: Launches) -> list[Steps]:
    if (steps := marked_by(host, serving_mark)) is None:
        return []
    steps = _with_sampling(_with_dummy_passes(steps, launches), launches)
    return [_with_pauses(numbered_as_the_profilers(steps, host))]


def _with_dummy_passes(steps: Steps, launches: Launches) -> Steps:
    """A rank with no requests still serves its peers' tokens, in passes that vLLM does not mark.

    They show as whole steps' worth of collectives between two marks.
    """
    calls = launches.in_order(launches.collectives > 0)
    calls = np.repeat(calls, launches.collectives[calls])
    before = np.searchsorted(launches.start[calls], steps.edges)
    in_steps, in_gaps = np.diff(before)[::2], np.diff(before)[1::2]
    if not (len(in_gaps) and (in_a_pass := int(np.bincount(in_steps).argmax()))):
        return steps
    passes = (in_gaps - in_gaps.min()) // in_a_pass
    first = [before[2 * gap + 1] + in_a_pass * np.arange(n) for gap, n in enumerate(passes)]
    if not len(firsts := np.concatenate(first)):
        return steps
    return Steps.of(
        np.append(steps.name, np.full(len(firsts), NO_REQUESTS, object)),
        None,
        np.append(steps.start, launches.start[calls[firsts]]),
        np.append(steps.end, launches.end[calls[firsts + in_a_pass - 1]]),
        steps.source,
        np.vstack([steps.sizes, np.tile([0, 0, UNKNOWN], (len(firsts), 1))]),
    )


def _with_sampling(steps: Steps, launches: Launches) -> Steps:
    """What is launched after a mark samples its tokens, but for a little that prepares the next."""
    calls = launches.in_order(launches.compute_ps > 0)
    done, start = np.append(0, np.cumsum(launches.compute_ps[calls])), launches.start[calls]
    next_start = np.append(steps.start[1:], steps.end[-1] + _usual_gap(steps))
    first, after = np.searchsorted(start, [steps.end, next_start])
    sampled = done[first] + thresholds.SAMPLING_SHARE * (done[after] - done[first])
    last, has_any, end = np.searchsorted(done, sampled) - 1, after > first, steps.end.copy()
    end[has_any] = np.minimum(launches.end[calls[last[has_any]]], next_start[has_any])
    return steps._replace(end=end)


def _usual_gap(steps: Steps) -> int:
    return int(np.median((steps.start - steps.origins)[1:])) if steps.size > 1 else 0


def _with_pauses(steps: Steps) -> Steps:
    """An engine with no request to serve waits for one. That gap is no part of the next prefill."""
    gaps = (steps.start - steps.origins)[1:]
    may_wake = np.isin(steps.name[1:], [PREFILL, NO_REQUESTS])
    if not may_wake.any():
        return steps
    usual = int(gaps.min() if may_wake.all() else np.median(gaps[~may_wake]))
    least = thresholds.PAUSE_SHARE_OF_STEP * np.median(steps.end - steps.start)
    after = 1 + np.flatnonzero(may_wake & (gaps > max(thresholds.PAUSE_FACTOR * usual, least)))
    rows = np.insert(np.arange(steps.size), after, after)
    paused, pauses = steps.take(rows), after + np.arange(len(after))
    paused.name[pauses], paused.sizes[pauses] = BETWEEN_REQUESTS, UNKNOWN
    paused.start[pauses], paused.end[pauses] = steps.end[after - 1], steps.start[after] - usual
    return paused
