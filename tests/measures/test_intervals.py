"""The arithmetic on spans, against counting instants one by one."""

import numpy as np
import pytest

from xfleet.measures import _intervals
from xfleet.measures._intervals import Intervals, Labelled, nesting_order
from xfleet.measures._search import counts_until

HORIZON = 300
seeds = pytest.mark.parametrize("seed", range(20))


def spans(random, most=40):
    start = random.integers(0, HORIZON - 20, random.integers(most))
    return start, start + random.integers(0, 20, len(start))


def instants(start, end):
    is_covered = np.zeros(HORIZON, bool)
    for since, until in zip(start, end, strict=True):
        is_covered[since:until] = True
    return is_covered


@seeds
@pytest.mark.parametrize("order", [np.sort, np.flip, np.copy])
def test_times_are_counted_in_any_order(seed, order):
    random = np.random.default_rng(seed)
    among = np.sort(random.integers(0, 50, 3 * seed))
    times = order(random.integers(-5, 55, 100))
    assert counts_until(among, times).tolist() == np.searchsorted(among, times, "right").tolist()


@seeds
@pytest.mark.parametrize("most_sorted", [1, 1 << 20])
def test_a_union_covers_what_its_spans_do(seed, most_sorted, monkeypatch):
    monkeypatch.setattr(_intervals, "_MOST_SORTED", most_sorted)
    random = np.random.default_rng(seed)
    parts = [spans(random, 8) for _ in range(5)]
    is_covered = instants(*np.hstack(parts))
    union = Intervals.union(Intervals.of(*part) for part in parts)
    assert (union.start[1:] > union.end[:-1]).all()
    assert instants(*union).tolist() == is_covered.tolist()

    start, end = spans(random)
    expected = [is_covered[since:until].sum() for since, until in zip(start, end, strict=True)]
    assert union.within(start, end).tolist() == expected


@seeds
def test_a_time_gets_the_label_of_the_span_that_it_is_in(seed):
    random = np.random.default_rng(seed)
    start, end = np.sort(random.integers(0, HORIZON, 2 * seed)).reshape(-1, 2).T
    expected = np.full(HORIZON, -1)
    for label, (since, until) in enumerate(zip(start, end, strict=True)):
        expected[since:until] = label
    times = random.permutation(HORIZON)
    assert Labelled(start, end, np.arange(seed)).at(times, -1).tolist() == expected[times].tolist()


@seeds
def test_events_are_ordered_by_thread_and_start_with_the_outer_first(seed):
    thread, start, duration = np.random.default_rng(seed).integers(0, 4, (3, 30))
    order = nesting_order(start, duration, thread)
    assert order.tolist() == np.lexsort((-duration, start, thread)).tolist()
    assert nesting_order(start[order], duration[order], thread[order]) is None
