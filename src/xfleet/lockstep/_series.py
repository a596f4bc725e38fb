"""An op keeps its peers from step to step, so its executions are compared as whole series."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from xfleet.lockstep._arrays import Indices, evenly, place_in_run
from xfleet.lockstep._recording import Collective, Recording

_SAMPLED = 16


class Candidates(NamedTuple):
    """Series that may belong together: they have as many executions in each step."""

    collective: Collective | None
    """None for sends and receives, whose peers have other names."""
    spans: Indices
    """A row for each series."""

    @property
    def sample(self) -> Indices:
        """Enough of the columns to tell who ends with whom."""
        return self.spans[:, evenly(self.spans.shape[1], _SAMPLED)]


def candidates_in(recording: Recording) -> list[Candidates]:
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
    for (index, length, counts), some in alike.items():
        collective = recording.collectives[index]
        # NCCL's one kernel for all three is an all-to-all only if everyone runs it alike.
        if collective.kind in ("send", "recv") or (
            collective.kind == "send-recv" and len(some) < workers
        ):
            pairwise[length, counts] += some
        else:
            found.append(Candidates(collective, np.add.outer(some, np.arange(length))))
    for (length, _), some in pairwise.items():
        found.append(Candidates(None, np.add.outer(some, np.arange(length))))
    return [each for each in found if len(each.spans) > 1 or each.collective is None]
