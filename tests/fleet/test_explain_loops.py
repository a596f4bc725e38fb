"""`xfleet explain` on training loops of awkward shapes, in which each time is known."""

import pytest

from tests.support.commands import put, query
from tests.support.jobs import ingest
from tests.support.planes import tpu
from tests.support.spaces import MS, event, host, line, plane, space


class Loop:
    """Records what a host does, one thing after the other, in milliseconds."""

    def __init__(self):
        self.now, self.main, self.ops, self.modules = 0, [], [], []

    def span(self, name, ms, **stats):
        self.main.append(event(name, self.now * MS, ms * MS, **stats))
        self.now += ms

    def run(self, module, ms, op="dot", program=1):
        stats = {"hlo_op": op, "hlo_module": module, "program_id": program, "run_id": self.now}
        self.ops.append(event(op, self.now * MS, ms * MS, **stats))
        self.modules.append(event(f"{module}({program})", self.now * MS, ms * MS))
        self.now += ms

    def step(self, number, name="train"):
        self.main.append(event(name, self.now * MS, 10 * MS, _r=1, step_num=number))
        self.run(f"jit_{name}", 10)

    def ingested(self, folder, on="cpu"):
        planes = [plane("/host:CPU", line(*self.main), line(*self.ops, id=2, name="tf_XLAEigen"))]
        if on == "tpu":
            planes = [host(*self.main), tpu(self.ops, modules=self.modules)]
        put(folder / "r/h.xplane.pb", space(*planes))
        return ingest(folder)

    def findings(self, folder, on="cpu"):
        costed = "SELECT kind, cause, cost_ms FROM findings WHERE kind NOT IN ('op', 'doubt')"
        return query(self.ingested(folder, on), costed)


@pytest.mark.parametrize("on", ["cpu", "tpu"])
def test_a_recompile_in_a_job_with_no_markers(tmp_path, on):
    loop = Loop()
    for number in range(10):
        if number == 6:
            loop.span("backend_compile", 300)
        loop.run("jit_train_step", 10, program=1 + (number >= 6))
    assert loop.findings(tmp_path, on) == [("outlier_step", "backend_compile", 30)]


def test_an_eval_is_not_charged_with_the_input_of_training(tmp_path):
    loop = Loop()
    for number in range(30):
        loop.span("load_batch", 20)
        loop.step(number)
        if number % 10 == 9:
            loop.step(number, "eval")
    kinds = "SELECT step_name, overall_ms FROM step_kinds"
    assert dict(query(loop.ingested(tmp_path), kinds)) == {"train": 30, "eval": 10}


@pytest.mark.parametrize("outer", ["train_and_save", "$a.py:1 run_on_dataset"])
@pytest.mark.parametrize("is_marked", [True, False])
def test_the_name_of_the_loop_says_nothing(tmp_path, outer, is_marked):
    loop = Loop()
    loop.main.append(event(outer, 0, 300 * MS))
    for number in range(6):
        loop.span("log_metrics", 40)
        if is_marked:
            loop.step(number)
        else:
            loop.main.append(event("PjitFunction(train_step)", loop.now * MS, MS))
            loop.run("jit_train_step", 10)
    idle = "SELECT activity, cause, cost_ms FROM budgets WHERE part = 'idle'"
    assert query(loop.ingested(tmp_path), idle) == [("python", "log_metrics", 40)]


def test_two_stalls_in_one_step_share_its_excess(tmp_path):
    loop = Loop()
    for number in range(10):
        if number == 5:
            loop.span("load_batch", 200)
            loop.span("save_checkpoint", 250)
        loop.step(number)
    assert loop.findings(tmp_path) == [
        ("outlier_step", "save_checkpoint", 25),
        ("outlier_step", "load_batch", 20),
    ]


@pytest.mark.parametrize(("saving_ms", "doubts"), [(400, 1), (5, 0)])
def test_a_checkpoint_after_the_last_step(tmp_path, saving_ms, doubts):
    loop = Loop()
    for number in range(10):
        loop.step(number)
    loop.span("save_checkpoint", saving_ms)
    said = "FROM findings WHERE kind = 'doubt' AND 'saves a checkpoint' IN text"
    assert len(query(loop.ingested(tmp_path), said)) == doubts


def test_an_op_between_the_steps_counts_in_full(tmp_path):
    loop = Loop()
    for number in range(3):
        loop.step(number)
        loop.run("jit_update", 30, op="add")
    ops = "SELECT cause, cost_ms FROM findings WHERE kind = 'op'"
    assert query(loop.ingested(tmp_path), ops) == [("add", 30), ("dot", 10)]
