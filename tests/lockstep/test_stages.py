from itertools import pairwise

import numpy as np
import pytest

from xfleet.lockstep import Collective, Meetings, Recording, Spans, stages_of

KINDS = [Collective(None, kind, kind) for kind in ("send", "recv")]


def stages(chains, role):
    """In each chain of workers, a microbatch goes forward and then back."""
    paths = ([*chain, *chain[-2::-1]] for chain in chains)
    hops = [(*pair, when) for path in paths for when, pair in enumerate(pairwise(path))]
    sender, receiver, when = np.array(hops).T
    worker, kind = np.append(sender, receiver), np.repeat([0, 1], len(hops))
    time, meeting = np.tile(when, 2).astype(float), np.tile(np.arange(len(hops)), 2)
    spans = Spans.none()._replace(collective=kind, worker=worker, start=time, end=time + 1)
    recording = Recording(np.arange(len(role)), *[None] * 5, KINDS, spans)
    found = stages_of(recording, Meetings(meeting, *[None] * 4), np.array(role))
    return found if found is None else found.tolist()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("depth", "replicas"), [(2, 1), (3, 2), (8, 4), (16, 1)])
def test_stages_are_found_in_order_however_the_workers_are_named(seed, depth, replicas):
    chains = np.random.default_rng(seed).permutation(depth * replicas).reshape(replicas, depth)
    stage = np.argsort(chains.ravel()) % depth
    role = np.where(stage == 0, 1, np.where(stage == depth - 1, 2, 0))  # The middle look alike.
    assert stages(chains.tolist(), np.unique(role, return_inverse=True)[1]) == stage.tolist()


def test_workers_that_all_do_the_same_are_no_pipeline():
    assert stages([[0, 1, 2]], [0, 0, 0]) is None


def test_with_a_worker_that_meets_nobody_the_roles_are_the_stages():
    assert stages([[0, 1]], [1, 0, 1]) == [0, 1, 0]
