import numpy as np
import pytest

from benchmarks.fleets import work_times
from benchmarks.fleets import write_run as write_devices
from tests.support.commands import put, xfleet
from tests.support.jobs import ingest, write_run
from tests.support.spaces import MS, event, host, line, plane, space
from xfleet.fleet._causes import UNEXPLAINED
from xfleet.fleet._step_times import StepTimes
from xfleet.fleet._stragglers import find_late


def blamed(output):
    rows = xfleet("stragglers", output, "--format=json").rows
    return {(row["run"], row["host"], row["cause"]): row for row in rows}


def test_the_shared_fleet(shared_output):
    ((key, row),) = blamed(shared_output).items()
    assert key == ("slow-input", "worker-2", "load_batch")
    assert row["share_of_steps"] == 1
    assert row["cost_ms"] == pytest.approx(69 - 17, abs=3)


def test_real_runs_with_other_causes(faults):
    assert {key: row["share_of_steps"] for key, row in blamed(faults).items()} == {
        ("compute", "worker-2", "sort.0"): 1,
        ("between", "worker-2", "write_metrics"): 1,
        ("sometimes", "worker-2", "collect_garbage"): 0.25,
    }


def test_it_says_when_it_cannot_tell(tmp_path):
    ops, late = {"dot.1": 10, "fusion.2": 5}, {"fusion.2": 9}
    write_run(tmp_path / "pair", ops, hosts=2, late=late)
    write_run(tmp_path / "brief", ops, steps=4, late=late)
    write_run(tmp_path / "enough", ops, hosts=3, steps=5, late=late)

    output = ingest(tmp_path)

    assert list(blamed(output)) == [("enough", "host-0", "fusion.2")]
    assert "too few hosts" in xfleet("stragglers", output, "--run=pair").err
    assert "too few steps" in xfleet("stragglers", output, "--run=brief").err
    assert "there are: pair" in xfleet("stragglers", output, "--run=pairs").err


def test_a_host_whose_devices_recorded_nothing_is_not_blamed(tmp_path):
    write_devices(tmp_path / "run", work_times(0, 4, 30), ops=2)
    markers = [event("train", 110 * n * MS, 110 * MS, step_num=n) for n in range(30)]
    put(tmp_path / "run/blind.xplane.pb", space(host(*markers)))
    ran = xfleet("stragglers", ingest(tmp_path), "--format=json")
    assert (ran.rows, "Too few steps to judge in run: blind." in ran.err) == ([], True)


def test_a_few_long_stalls():
    work = work_times(0, 4, 30)
    work[2, ::10] += 400
    assert late_in(work) == [2]


def late_in(work, synchronous=True):
    duration = np.broadcast_to(work.max(axis=0) + 5, work.shape) if synchronous else work
    hosts, steps = work.shape
    matrices = duration, duration, duration - work, work
    times = StepTimes("", [*range(hosts)], np.arange(steps), *matrices, True, np.zeros(work.shape))
    return list(find_late(times))


@pytest.mark.parametrize("hosts", [3, 4, 8, 64, 1000])
@pytest.mark.parametrize("synchronous", [True, False])
def test_a_host_that_is_a_tenth_slower_is_found_and_false_alarms_are_rare(hosts, synchronous):
    seeds = range(100)
    found = [s % hosts in late_in(work_times(s, hosts, 30, s % hosts), synchronous) for s in seeds]
    alarms = [bool(late_in(work_times(1000 + s, hosts, 30), synchronous)) for s in seeds]
    assert sum(found) >= 95
    assert sum(alarms) < 5


def test_several_slow_hosts_and_missing_steps():
    work = work_times(0, 4, 30)
    work[[1, 3]] *= 1.3
    assert late_in(work) == [1, 3]
    work[0, :4] = work[2, -3:] = np.nan
    assert late_in(work, synchronous=False) == [1, 3]


def test_a_host_is_not_late_by_less_than_its_peers_differ():
    work = work_times(0, 4, 30, host_spread=0)
    assert late_in(work + np.array([[0], [-20], [12], [2]])) == []
    assert late_in(work + np.array([[0], [-20], [40], [2]])) == [2]


def write_stalls(folder, stall_ms, compute_ms, *, around_step=False):
    """Each host stalls in the annotation `refill`, computes, and waits for the others."""
    arrivals = ((stall_ms + compute_ms) * MS).astype(int)
    ends = np.cumsum(arrivals.max(axis=0) + MS).tolist()
    for index, stalls in enumerate((stall_ms * MS).astype(int).tolist()):
        main, ops = [], []
        for number, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            ready, done = start + stalls[number], start + int(arrivals[index, number])
            main += [
                event("train", start, end - start, step_num=number),
                event("refill", start, (end if around_step else ready) - start),
            ]
            ops += [
                event("dot", ready, done - ready, hlo_op="dot"),
                event("all-reduce", done, end - done, hlo_op="all-reduce"),
            ]
        threads = line(*main), line(*ops, id=2, name="tf_XLA")
        put(folder / f"host-{index}.xplane.pb", space(plane("/host:CPU", *threads)))


def test_stalls_are_found_under_noisy_ops_but_only_if_the_others_wait(tmp_path):
    compute = np.random.default_rng(0).uniform(60, 120, (4, 30))
    stalls = np.ones((4, 30))
    stalls[2, ::5] += 50
    write_stalls(tmp_path / "late", stalls, compute)
    write_stalls(tmp_path / "on-time", stalls, compute - stalls)
    ((key, row),) = blamed(ingest(tmp_path)).items()
    assert (key, row["share_of_steps"]) == (("late", "host-2", "refill"), 0.2)


def test_an_annotation_around_the_whole_step_is_not_the_cause(tmp_path):
    stalls = np.ones((4, 30))
    stalls[2] += 30
    write_stalls(tmp_path / "run", stalls, work_times(0, 4, 30), around_step=True)
    assert list(blamed(ingest(tmp_path))) == [("run", "host-2", UNEXPLAINED)]
