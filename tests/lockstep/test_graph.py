from functools import cache

import numpy as np
import pytest

from xfleet.lockstep import NO_START, Graph


def random_graph(seed, nodes=60):
    random = np.random.default_rng(seed)
    pairs = np.sort(random.integers(nodes, size=(4 * nodes, 2)))
    place = random.permutation(nodes)
    source, target = place[pairs[pairs[:, 0] < pairs[:, 1]].T]
    start = np.where(np.isin(np.arange(nodes), target), NO_START, random.random(nodes))
    return Graph.of(source, target, random.random(nodes)), random.random(len(source)), start


@pytest.mark.parametrize("seed", range(20))
def test_each_node_is_reached_by_its_longest_path(seed):
    graph, length, start = random_graph(seed)

    @cache
    def reached(node):
        edges = np.flatnonzero(graph.target == node)
        return max([start[node], *(reached(graph.source[edge]) + length[edge] for edge in edges)])

    timing = graph.replay(length, start)
    assert timing.time.tolist() == [*map(reached, range(len(start)))]

    path = graph.critical_path(timing, last := timing.time.argmax())
    assert graph.target[path].tolist() == [*graph.source[path[1:]], last]
    assert start[graph.source[path[0]]] + length[path].sum() == pytest.approx(timing.time[last])
    slack = graph.latest(length, np.full(len(start), timing.time[last])) - timing.time
    assert slack.min() > -1e-9 and slack[graph.source[path]] == pytest.approx(0, abs=1e-9)


def test_a_circle_is_cut_before_its_earliest_node():
    graph = Graph.of(np.array([0, 1, 2, 3]), np.array([1, 2, 3, 1]), np.arange(4.0))
    start = np.array([0, NO_START, NO_START, NO_START])
    assert graph.replay(np.ones(4), start).time.tolist() == [0, 1, 2, 3]


def test_a_stored_graph_that_names_no_node_is_an_error_and_no_crash():
    graph = Graph(*np.array([[0], [7], [0]], np.int32))
    with pytest.raises(IndexError):
        graph.replay(np.ones(1), np.zeros(2))
