import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.planes import gpu, rows, step, tpu, xla
from tests.support.spaces import event, host, line, plane
from xfleet.measures import NOT_RUN
from xfleet.measures._intervals import Intervals
from xfleet.measures.ops import _plane_ops
from xfleet.measures.time import _plane_times


def test_self_time_leaves_out_nested_ops_in_whatever_order_they_come():
    ops = [event("dot", 0, 30), event("dot", 50, 10), event("while", 0, 100)]
    assert rows("ops", "name occurrences total_ps self_ps min_ps max_ps", tpu(ops)) == [
        ("dot", 2, 40, 40, 10, 30),
        ("while", 1, 100, 60, 100, 100),
    ]


def test_a_collective_inside_a_loop_is_still_a_collective():
    device = tpu([event("while.1", 10, 80), event("all-gather.2", 20, 30)], [event("7", 0, 100)])
    assert rows("steps", "step compute_ps collective_ps idle_ps", device) == [(7, 50, 30, 20)]


def test_only_the_exposed_part_of_a_collective_counts():
    compute = line(event("gemm", 0, 40), name="Stream #1")
    nccl = line(event("ncclDevKernel_AllReduce", 30, 30), name="Stream #2")
    planes = host(step(5, 0, 100)), plane("/device:GPU:0", compute, nccl)
    assert rows("steps", "device step compute_ps collective_ps idle_ps", *planes) == [
        ("/device:GPU:0", 5, 40, 20, 40)
    ]


def test_a_gpu_step_lasts_until_its_kernels_end():
    launches = [event("cuLaunchKernel", t, 1, correlation_id=t) for t in (1, 11)]
    kernels = gpu(event("k", 5, 50, correlation_id=1), event("k", 55, 50, correlation_id=11))
    planes = host(step(1, 0, 10), step(2, 10, 10), *launches), kernels
    assert rows("steps", "step start_ps duration_ps compute_ps", *planes) == [
        (1, 0, 55, 50),
        (2, 55, 50, 50),
    ]


@pytest.mark.parametrize(
    ("starts", "expected"),
    [
        pytest.param([5, 35], [(0, 35), (35, 30)], id="one execution a step"),
        pytest.param([5, 35, 65, 95], [(0, 65), (65, 60)], id="two a step"),
        pytest.param([5, 35, 65], [(0, 10), (10, 10)], id="one of no step"),
    ],
)
def test_a_cpu_step_lasts_until_the_executions_that_it_dispatched_end(starts, expected):
    ops = line(*(xla("dot", start, 30, run_id=start) for start in starts), id=2)
    source = plane("/host:CPU", line(step(1, 0, 10), step(2, 10, 10)), ops)
    assert rows("steps", "start_ps duration_ps", source) == expected


def test_an_execution_is_not_given_to_a_step_that_began_after_it():
    ops = line(xla("dot", 0, 30, run_id=1), xla("dot", 30, 30, run_id=2), id=2)
    source = plane("/host:CPU", line(step(1, 5, 10), step(2, 15, 10)), ops)
    assert rows("steps", "start_ps duration_ps", source) == [(5, 10), (15, 10)]


def test_kernels_go_by_hlo_op_then_tf_op_then_their_own_name():
    device = gpu(
        event("a", 0, 1, hlo_op="fusion.1", hlo_module="m", program_id=2),
        event("b", 1, 2, hlo_op="fusion.1", hlo_module="m", program_id=2),
        event("c", 3, 4, tf_op="dense/MatMul:MatMul"),
        event("d", 7, 8, hlo_op="command_buffer_1", tf_op="XlaModule:"),
    )
    assert rows("ops", "module name category total_ps", device) == [
        ("m(2)", "fusion.1", "fusion", 3),
        (None, "dense/MatMul", "MatMul", 4),
        (None, "d", "kernel", 8),
    ]
    assert rows("kernels", "op name", device)[:2] == [("fusion.1", "a"), ("fusion.1", "b")]


def test_steps_take_the_hosts_number_and_not_the_group_id():
    device = tpu(
        [event("dot", 0, 5)], [event("0", 0, 10, group_id=0), event("1", 10, 10, group_id=1)]
    )
    markers = host(
        step(499, 0, 1, group_id=7), step(500, 1, 1, group_id=0), step(501, 2, 1, group_id=1)
    )
    assert rows("steps", "step", markers, device) == [(500,), (501,)]


def test_without_markers_executions_of_the_main_module_stand_in():
    expected = [(0, 0, 30, 0, "module executions"), (1, 50, 30, 20, "module executions")]
    columns = "step start_ps duration_ps gap_ps source"
    modules = [event("main", 0, 30), event("small", 35, 5), event("main", 50, 30)]
    assert rows("steps", columns, tpu([event("dot", 0, 1)], modules=modules)) == expected

    ops = [("a", 0, 10), ("b", 10, 20), ("a", 50, 10), ("b", 60, 20)]
    assert rows("steps", columns, host(*(xla(*op, run_id=op[1] // 50) for op in ops))) == expected
    assert rows("steps", columns, gpu(*(xla(*op) for op in ops))) == expected


def test_annotations_keep_the_time_of_the_runtime_and_python_inside_them():
    main = host(
        step(0, 0, 100),
        event("load_batch", 0, 40),
        event("$time sleep", 1, 30),
        event("DevicePut", 32, 5),
        event("PjitFunction(f)", 50, 20),
        event("some-compiler-pass", 55, 5),
        event("$log.py:3 flush", 80, 10),
    )
    assert rows("ops", "name category self_ps", main) == [
        ("load_batch", "annotation", 40),
        ("log.py:3 flush", "python", 10),
    ]


def test_a_lower_case_name_with_colons_is_the_users():
    names = ["data::load", "tpu::System::Execute", "Buffer::await", "tsl::Run"]
    main = host(step(0, 0, 100), *(event(name, 10 * at, 5) for at, name in enumerate(names)))
    assert rows("ops", "name category", main) == [("data::load", "annotation")]


def test_host_work_is_exposed_only_while_no_op_runs():
    main = line(step(0, 0, 50), event("save", 50, 10), step(1, 60, 40), event("forward", 60, 40))
    source = plane("/host:CPU", main, line(xla("dot", 65, 30), id=2))
    assert rows("step_ops", "step name self_ps exposed_ps", source) == [
        (1, "save", 10, 10),
        (1, "forward", 40, 10),
        (1, "dot", 30, 30),
    ]


def test_an_aggregate_counts_its_occurrences():
    device = tpu([event("dot", 0, 60), event("add", 0, 7)])
    device.lines[0].events[0].num_occurrences = 3
    assert rows("ops", "name occurrences self_ps min_ps", device) == [
        ("dot", 3, 60, 20),
        ("add", 1, 7, 7),
    ]


def test_a_long_capture_folds_its_lightest_ops_and_loses_no_time(monkeypatch):
    monkeypatch.setattr(_plane_times, "MOST_CELLS", 1)
    device = tpu([event(f"op{i}", 100 * i, i + 1) for i in range(40)], [event("0", 0, 4000)])
    by_name = dict(rows("step_ops", "name self_ps", device))
    assert (len(by_name), by_name["(other ops)"], by_name["op39"]) == (33, sum(range(9)), 40)


SPANS = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 20)), min_size=1, max_size=12)


@given(spans=SPANS, chunk=st.sampled_from([1, 3, 100]))
def test_each_instant_goes_to_the_op_that_started_last(spans, chunk):
    events = [event(f"op{i}", *span) for i, span in enumerate(spans)]
    device = tpu([*events, event("last", 61, 1)], [event(str(n), 10 * n, 10) for n in range(7)])
    expected = {(6, "last"): 1}
    for now in range(61):
        if running := [(s, -d, i) for i, (s, d) in enumerate(spans) if s <= now < s + d]:
            key = now // 10, f"op{max(running)[2]}"
            expected[key] = expected.get(key, 0) + 1

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_plane_ops, "_CHUNK", chunk)
        assert {r[:2]: r[2] for r in rows("step_ops", "step name self_ps", device)} == expected


@given(SPANS, SPANS)
def test_cover(spans, windows):
    def ends(pairs):
        return np.array([s for s, _ in pairs]), np.array([s + d for s, d in pairs])

    covered = {t for s, d in spans for t in range(s, s + d)}
    expected = [len(covered & set(range(s, s + d))) for s, d in windows]
    assert Intervals.of(*ends(spans)).within(*ends(windows)).tolist() == expected


def test_a_python_builtin_counts_with_its_caller():
    main = host(
        step(0, 0, 100),
        event("$data.py:7 tokenize", 0, 60),
        event("$builtins sum", 0, 20),
        event("$time perf_counter", 20, 10),
        event("$builtins next", 30, 20),
        event("read", 35, 10),
        event("$time sleep", 60, 30),
    )
    assert rows("ops", "name self_ps", main) == [
        ("data.py:7 tokenize", 50),
        ("read", 10),
        ("time sleep", 30),
    ]


def test_the_source_of_a_python_call_has_its_file_and_line():
    main = host(step(0, 0, 100), event("$data.py:7 tokenize", 0, 60), event("$time sleep", 60, 30))
    assert rows("ops", "name source", main) == [
        ("data.py:7 tokenize", "data.py:7"),
        ("time sleep", None),
    ]


def test_a_host_has_the_time_of_its_slowest_device_but_the_wait_of_its_quickest():
    def device(number, *ops):
        steps = [event("0", 0, 100), event("1", 100, 100)]
        return tpu([event(*op) for op in ops], steps, name=f"/device:TPU:{number}")

    first = device(0, ("dot", 0, 60), ("all-reduce", 60, 10), ("dot", 100, 70), ("add", 170, 5))
    second = device(1, ("dot", 0, 40), ("all-reduce", 40, 30), ("dot", 100, 80), ("add", 180, 5))
    found = rows("host_ops", "name self_ps exposed_ps by_step", first, second)
    assert [(*sums, np.frombuffer(cells, np.int64).tolist()) for *sums, cells in found] == [
        ("dot", 250, 250, [60, 80]),
        ("all-reduce", 40, 40, [10, NOT_RUN]),
        ("add", 10, 10, [NOT_RUN, 5]),
    ]


def test_a_tensorflow_op_keeps_the_time_that_it_shares_out():
    main = host(step(0, 0, 100), event("grad:LRNGrad", 0, 50), event("ParallelFor", 1, 48))
    assert rows("ops", "name self_ps", main) == [("grad", 50)]
