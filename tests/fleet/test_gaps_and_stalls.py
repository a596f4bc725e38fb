"""Each time that is said of a gap or a stall equals the one that the job was built with."""

import numpy as np
import pytest

from tests.support.commands import put, query, xfleet
from tests.support.jobs import ingest
from tests.support.spaces import MS, event, line, plane, space
from xfleet.fleet import Fleet, explain_run, find_stragglers
from xfleet.measures.steps._steps import Steps


def write_job(
    folder, gap_ms, op_ms=lambda *_: 20, steps=20, kind=lambda _: "train", since=(0,) * 4
):
    """Four GPUs. The functions take a host and a step, and `since` has each host's first step."""
    events, now = [([], [], []) for _ in since], 5 * MS
    for step in range(steps):
        starts = [now + gap_ms(host, step) * MS for host in range(4)]
        arrivals = [start + op_ms(host, step) * MS for host, start in enumerate(starts)]
        end = max(arrivals) + 3 * MS
        for host, (start, arrival) in enumerate(zip(starts, arrivals, strict=True)):
            if step >= since[host]:
                main, markers, ops = events[host]
                main.append(event("load_batch", now, start - now))
                markers.append(event(kind(step), start, end - start, step_num=step))
                ops.append(event("dot.1", start, arrival - start, hlo_op="dot.1"))
                ops.append(event("all-reduce.1", arrival, end - arrival, hlo_op="all-reduce.1"))
        now = end
    for host, (main, markers, ops) in enumerate(events):
        lines = line(*markers, name="Steps"), line(*ops, id=2, name="Stream #1")
        planes = plane("/device:GPU:0", *lines, id=1), plane("/host:CPU", line(*main, name="main"))
        put(folder / f"run/h{host}.xplane.pb", space(*planes))
    return folder


def finding(output, kind):
    (found,) = (f for f in explain_run(Fleet(output), "run").findings if f.kind == kind)
    return found


@pytest.mark.parametrize("steps", [3, 5, 20])
def test_a_cause_between_steps_has_its_whole_time(tmp_path, steps):
    write_job(tmp_path, lambda host, _: 30 if host == 3 else 10, steps=steps)
    cause = finding(ingest(tmp_path), "slow_host").evidence["cause"]
    assert cause == {"name": "load_batch", "ms": 30, "peers_ms": 10}


@pytest.mark.parametrize("stalls", [[35], [7, 35]])
def test_a_stall_is_priced_over_the_run_though_one_host_recorded_little(tmp_path, stalls):
    def gap_ms(host, step):
        return 2 + 200 * (host == 1 and step in stalls)

    write_job(tmp_path, gap_ms, steps=40, since=(0, 0, 30, 0))
    stall = finding(ingest(tmp_path), "outlier_step")
    assert (stall.hosts, stall.cost_ms) == (["h1"], pytest.approx(len(stalls) * 200 / 40))
    assert f"which is {len(stalls)} of 40 `train` steps" in stall.text


def test_a_slow_host_adds_nothing_to_the_growth_of_an_op_in_a_stall(tmp_path):
    write_job(tmp_path, lambda *_: 2, lambda host, step: 20 + 20 * (host == 2) + 200 * (step == 7))
    assert finding(output := ingest(tmp_path), "outlier_step").evidence["op"]["growth_ms"] == 200
    assert "takes 20.0 ms of each `train` step (36%), not counting h2" in finding(output, "op").text


def test_a_host_that_is_rejected_later_makes_a_doubt(tmp_path):
    output = ingest(write_job(tmp_path, lambda *_: 2))
    assert find_stragglers(Fleet(output)).obstacles_at(5) == []
    put(tmp_path / "run/h4.xplane.pb", b"\x0a\xff\xff\xff no profile")
    assert xfleet("run", tmp_path / "run", "--output", output).status == 3
    assert finding(output, "doubt").text == "run lacks h4, which could not be read."


def with_the_gaps_after(steps, by_slot):
    """As releases before 0.3.0 added up a period, for `train` steps with lone `eval` steps."""
    totals, gaps = by_slot[..., 1::2].copy(), np.cumsum(by_slot[..., :-1:2], axis=-1)
    (train,) = np.nonzero(steps.name == "train")
    between = np.diff(gaps[..., train], axis=-1)
    totals[..., train] += np.concatenate([between, between[..., :1]], axis=-1)
    return totals


def test_older_rows_give_a_gap_to_the_kind_that_follows_it(tmp_path, monkeypatch):
    def kind(step):
        return "eval" if step % 5 == 3 else "train"

    write_job(tmp_path, lambda _, step: 102 if kind(step) == "eval" else 2, kind=kind)
    monkeypatch.setattr(Steps, "over_periods", with_the_gaps_after)
    monkeypatch.setattr("xfleet.run._series._GAP_BEFORE_SINCE", 99)
    output = ingest(tmp_path)
    assert query(output, "SELECT max(period_ps) FROM steps") == [(127 * MS,)]
    assert query(output, "SELECT step_name, step_ms, overall_ms FROM step_kinds ORDER BY 1") == [
        ("eval", 125, 125),
        ("train", 25, 25),
    ]
    idle = "SELECT step_name, cost_ms FROM budgets WHERE activity = 'input' ORDER BY 1"
    assert query(output, idle) == [("eval", 102), ("train", 2)]
