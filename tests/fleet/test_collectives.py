"""The view `collectives`, on traces made to a purpose."""

import pytest

from tests.support.commands import put, query, xfleet
from tests.support.formats import kineto, span
from tests.support.jobs import ingest
from tests.support.planes import tpu
from tests.support.simulator import Cause, Design, Job
from tests.support.spaces import MS, US, event, space


def test_pytorchs_groups_and_sizes(tmp_path):
    for rank in range(4):
        ranks, late = str([rank % 2, rank % 2 + 2]), 300 * (rank == 3)
        stats = {"Collective name": "_reduce_scatter_base", "Process Group Ranks": ranks}
        stats |= {"In msg nelems": 10**6, "dtype": "Float", "Group size": 2, "pid": rank}
        events = []
        for step, at in enumerate(range(0, 6000, 1000)):
            took = 100 + 300 * (rank == 1)
            events += [
                span("user_annotation", f"ProfilerStep#{step}", at, 1000),
                span("kernel", "gemm", at, 400 + late, pid=rank, tid=7),
                span("kernel", "ncclDevKernel_Generic", at + 400 + late, took, tid=9, **stats),
            ]
        put(tmp_path / f"run/{rank}.pt.trace.json", kineto(*events, rank=rank))
    columns = "kind, group_size, bytes, wait_ps, transfer_ps, bus_bytes_per_second, last_host"
    assert query(ingest(tmp_path), f"SELECT {columns} FROM collectives") == [
        ("reduce-scatter", 2, 2e6, 6 * 300 * US, 24 * 100 * US, 2e6 / 100e-6, "rank-3")
    ]


def test_a_tpu_arrives_at_the_start_of_a_collective_and_waits_at_its_end(tmp_path):
    done = "%all-gather-done.7 = f32[8] all-gather-done(f32[8] %all-gather-start.2)"
    for host in range(3):
        ops, steps, first = [], [], 8 if host == 1 else 4
        for step, at in enumerate(range(0, 72, 12)):
            steps.append(event(str(step), at * MS, 12 * MS, step_num=step))
            ops += [
                event("fusion.1", at * MS, first * MS),
                event("all-gather-start.2", (at + first) * MS, 1),
                event("fusion.2", (at + first) * MS + 1, MS - 1),
                event(done, (at + first + 1) * MS, (10 - first) * MS),
                event("fusion.3", (at + 11) * MS, MS),
            ]
        put(tmp_path / f"run/h{host}.xplane.pb", space(tpu(ops, steps)))
    output = ingest(tmp_path)
    columns = "name, wait_ps / executions, transfer_ps / executions, exposed_ps / executions"
    assert query(output, f"SELECT {columns}, last_host FROM collectives") == [
        ("all-gather-start.2", *(pytest.approx(ms * MS) for ms in (8 / 3, 3, 14 / 3)), "h1")
    ]
    assert query(output, "SELECT hosts, cost_ms FROM findings WHERE kind = 'slow_host'") == [
        (["h1"], pytest.approx(4))
    ]


@pytest.mark.parametrize(
    ("limit", "most"),
    [("measures.time._plane_times.MOST_EVENTS", 14), ("run._collectives.MOST_SPANS", 50)],
)
def test_steps_past_a_limit_count_by_their_totals(tmp_path, monkeypatch, limit, most):
    monkeypatch.setattr(f"xfleet.{limit}", most)
    Job(Design(0, "data", 4), [Cause("outlier_step", (2,), 1)]).write(tmp_path / "run")
    output = ingest(tmp_path)
    assert query(output, "SELECT DISTINCT steps FROM collectives") == [(3,)]
    rows = xfleet("stragglers", output, "--format=json").rows
    assert [(row["host"], row["share_of_steps"], row["cost_ms"]) for row in rows] == [
        ("host-002", 0.1, pytest.approx(50, rel=0.05))
    ]
