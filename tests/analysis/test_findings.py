"""Analyses of a `Run` that is built by hand: no file, no store."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.commands import ROOT
from xfleet.analysis import Finding, _explain, budget, explain
from xfleet.run import Details, Device, Host, HostOps, Op, Part, Run, StepKind, Steps, Worker
from xfleet.wording import _advice, _findings, worded

GPU = Worker("host", "/device:GPU:0")
STEPS = 10


def run_of(op_ms, input_ms=0, name="run", **more):
    """One GPU that runs those ops in every step, and then idles while its host loads a batch."""
    work_ms, every = sum(op_ms.values()), np.ones(STEPS)
    period_ms, numbers = (work_ms + input_ms) * every, np.arange(STEPS)
    times = period_ms, input_ms * every, work_ms * every, 0 * every, input_ms * every
    steps = Steps(0 * numbers, numbers, period_ms * numbers, *times, is_outlier=every == 0)
    parts = [
        Part(GPU, "compute", None, None, None, None, STEPS * work_ms, 0),
        Part(GPU, "idle", "input", "load_batch", "load_batch", None, STEPS * input_ms, 0),
    ]
    ps = np.array([round(1e9 * ms) for ms in op_ms.values()])
    totals = STEPS * ps, STEPS * ps, STEPS * ps, 0 * ps
    sums = HostOps(
        "host", "train", np.arange(len(ps)), numbers, *totals, np.outer(ps, numbers * 0 + 1)
    )
    return Run(
        name=name,
        hosts=[Host("host")],
        kinds=[StepKind("train", [GPU], steps, parts)],
        ops=[Op("jit_f", op, "dot", "compute", source="model.py:7") for op in op_ms],
        details=Details(lambda: [sums], lambda *_: [], lambda *_: [], lambda *_: {}),
        **more,
    )


def test_the_budget_adds_up_and_the_costliest_finding_is_first():
    run = run_of({"dot.1": 10}, input_ms=30)
    assert [(part.part, part.cause, part.cost_ms) for part in budget(run)] == [
        ("idle", "load_batch", 30),
        ("compute", None, 10),
    ]
    assert [(f.rank, f.kind, f.reason, f.cause, f.cost_ms, f.share) for f in explain(run)] == [
        (1, "host_bound", "input", "load_batch", 30, 0.75),
        (2, "op", "costly", "dot.1", 10, 0.25),
    ]


def test_a_group_has_its_total_and_its_costliest_op_has_its_own_time():
    (finding,) = map(worded, explain(run_of({"dot.1": 8, "dot.2": 7, "dot.3": 5})))
    assert (finding.cost_ms, finding.cause, finding.evidence["op"]["ms"]) == (20, "dot.1", 8)
    assert finding.text == (
        "3 ops from model.py:7 take 20.0 ms of each `train` step (100%). "
        "The costliest op there is `dot.1` (8.00 ms)."
    )


def test_an_id_outlasts_the_name_of_the_run_its_times_and_the_numbers_of_its_ops():
    one = explain(run_of({"dot.1": 10}, input_ms=30))
    other = explain(run_of({"dot.9": 40}, input_ms=5, name="other"))
    assert {f.kind: f.id for f in one} == {f.kind: f.id for f in other}
    assert len({finding.id for finding in one}) == 2


@pytest.mark.parametrize(("peak_bytes", "kinds"), [(89, ["op"]), (91, ["op", "memory"])])
def test_a_finding_with_no_cost_comes_last(peak_bytes, kinds):
    device = Device(GPU, "H100", peak_bytes=peak_bytes, capacity_bytes=100)
    assert [f.kind for f in explain(run_of({"dot.1": 10}, devices=[device]))] == kinds


def test_a_gain_outranks_a_cost(monkeypatch):
    costly = Finding(kind="x", reason="costly", step_name="train", cost_ms=9, gain_ms=1)
    found = [costly, replace(costly, reason="no_gain", cost_ms=2, gain_ms=None)]
    monkeypatch.setattr(_explain, "FINDERS", [lambda _: found])
    assert [f.reason for f in explain(run_of({"dot.1": 10}))] == ["no_gain", "costly"]


def test_the_finding_that_the_manual_adds(monkeypatch):
    page = (ROOT / "docs/developing.md").read_text()
    for module, name in [(_explain, "FINDERS"), (_findings, "_TEXTS"), (_advice, "_ADVICE")]:
        monkeypatch.setattr(module, name, getattr(module, name).copy())
    names = {**vars(_explain), **vars(_findings), "_ADVICE": _advice._ADVICE}
    exec(page.split("```py\n")[1].split("```")[0], names)
    added = worded(explain(run_of({"dot.1": 10}, input_ms=30))[1])
    assert (added.kind, added.share, added.advice[:7]) == ("long_gap", 0.75, "Move it")
    assert added.text == "The gap before a step takes 30.0 ms of each `train` step (75%)."
