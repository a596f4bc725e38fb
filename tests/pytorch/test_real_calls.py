"""The ten public traces of `../shared/data/pytorch`, against the `expected.json` of each."""

import json

import pytest

from tests.support.commands import query, xfleet
from tests.support.pytorch import findings

pytestmark = pytest.mark.slow

RUNS = """alexnet-syncs bert-small-h100 bert-small-mi300x compiled-triton qwen-h100
    resnet-checkpointing resnet50-workers-0 resnet50-workers-4 sglang-decode vllm-decode""".split()
WITH_MODULES = "bert-small-h100", "bert-small-mi300x", "qwen-h100", "resnet-checkpointing"


@pytest.fixture(scope="module")
def output(shared, tmp_path_factory):
    output = tmp_path_factory.mktemp("real")
    assert xfleet("run", shared / "pytorch", "--output", output, "--trace_format=none").status == 0
    return output


@pytest.fixture
def expected(shared, run):
    return json.loads((shared / "pytorch" / run / "expected.json").read_text())


def calls(output, run, columns, rest=""):
    return query(output, f"SELECT {columns} FROM op_calls WHERE run = '{run}' {rest}")


@pytest.mark.parametrize("run", RUNS)
def test_flops_and_bytes(output, run, expected):
    by_family = calls(
        output, run, "family, sum(flops)", "AND math NOTNULL AND flops > 0 GROUP BY 1"
    )
    assert dict(by_family) == (expected["flops"] or {})
    for op in expected["single_ops"]:
        columns = "sum(executions), sum(flops), sum(bytes_accessed), sum(total_ps) // 1000"
        shaped = f"AND math NOTNULL AND starts_with(shapes, '{str(op['dims'])[:-1]}') GROUP BY name"
        totals = (op["calls"] * op[each] for each in ("flops_each", "bytes_each"))
        assert (op["calls"], *totals, op["kernel_ns"]) in calls(output, run, columns, shaped)


@pytest.mark.parametrize("run", RUNS)
def test_peaks_of_memory(output, run, expected):
    memory, sql = expected["memory"] or {}, "SELECT peak_bytes, reserved_bytes, capacity_bytes"
    peaks = (memory.get(f"peak_{what}_bytes") for what in ("allocated", "reserved"))
    found = query(output, f"{sql} FROM devices WHERE run = '{run}'")
    assert found == [(*peaks, expected["device"]["memory_bytes"])]


@pytest.mark.parametrize("run", WITH_MODULES)
def test_times_by_module(output, run, expected):
    columns = r"regexp_extract(scope, '(\w+)_\d+$', 1), sum(total_ps) // 1000"
    by_class = dict(calls(output, run, columns, "AND phase = 'forward' GROUP BY 1"))
    assert expected["forward_kernel_ns_by_innermost_module_class"].items() <= by_class.items()
    first = expected["first_product"]
    line = first["innermost_frame_outside_torch"].partition(")")[0].replace("(", ":")
    assert (first["op"], first["modules"], line) in calls(output, run, "name, scope, source")


@pytest.mark.parametrize("run", ["resnet-checkpointing"])
def test_recomputation(output, run, expected):
    columns = "sum(total_ps) // 1000, sum(flops) FILTER (family = 'convolution')"
    again = expected["recomputation"]
    found = calls(output, run, columns, "AND phase = 'recompute'")
    assert found == [(again["kernel_ns"], again["convolution_flops"])]
    assert not calls(
        output, run, "name", "AND phase = 'backward' AND family = 'norm' AND scope ISNULL"
    )


@pytest.mark.parametrize("run", ["sglang-decode", "vllm-decode"])
def test_the_kernels_of_a_graph(output, run, expected):
    by_op = dict(calls(output, run, "name, sum(total_ps) // 1000", "GROUP BY 1"))
    for op, ns in expected["graph"]["kernel_ns_by_op"].items():
        assert by_op[op] == ns or (
            op in ("aten::copy_", "aten::mm") and by_op[op] > ns
        )  # Eager too.


def test_a_card_with_no_name_is_known_by_the_rest(output):
    sql = "SELECT kind, peak_flops, peak_bytes_per_second FROM devices WHERE run = 'vllm-decode'"
    assert query(output, sql) == [("AMD GPU 9.4", pytest.approx(1307.4e12), 5300e9)]


def test_convolutions_that_beat_the_peak_by_winograds_method_raise_no_doubt(output):
    sql = "SELECT max(efficiency) FROM op_calls WHERE run = 'resnet50-workers-4' AND math NOTNULL"
    assert query(output, sql)[0][0] > 1.2
    assert not query(output, "FROM findings WHERE reason = 'past_the_peak'")
    sql = "SELECT flop_utilization FROM runs WHERE run = 'resnet50-workers-4'"
    assert query(output, sql) == [(pytest.approx(4665.4e9 / 6 / 0.1411 / 15.7e12, rel=0.01),)]


def test_qwen(output):
    elementwise, _, products = findings(output, "qwen-h100", "op")
    assert elementwise["reason"] == "unfused"
    assert "Elementwise kernels take 20.1 ms" in elementwise["text"]
    assert "63% of the GPU's compute time" in elementwise["text"]
    assert "`Qwen2Attention` (9.72 ms) and `Qwen2RMSNorm` (7.38 ms)" in elementwise["text"]
    assert "623 TFLOP/s" in products["text"] and "healthy" in products["text"]


def test_diff_pairs_the_ops_of_two_makes_of_gpu(output):
    ran = xfleet("diff", output, "bert-small-h100", "bert-small-mi300x", "--format=json")
    on_gpu = [row for row in ran.rows if row["shapes"]]
    assert all(row["baseline_ms"] and row["run_ms"] for row in on_gpu)
    totals = [sum(row[side] for row in on_gpu) for side in ("baseline_ms", "run_ms")]
    assert totals == pytest.approx([0.307197, 0.388344], rel=1e-3)
    assert (on_gpu[0]["name"], on_gpu[0]["change"]) == ("aten::_flash_attention_forward", "slower")
    assert "0.39 ms in bert-small-mi300x against 0.31 ms" in ran.err
    assert "no estimate of noise" in ran.err


def test_the_host_holds_nothing_up_while_earlier_work_runs(output):
    sql = """SELECT sum(exposed_ps) FILTER (role = 'host') / sum(exposed_ps) FROM step_ops
        WHERE run = 'resnet-checkpointing'"""
    assert query(output, sql)[0][0] < 0.01
