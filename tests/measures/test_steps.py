"""Which steps there are, of which kinds, and how long each takes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import put, query, xfleet
from tests.support.jobs import ingest
from tests.support.planes import gpu, rows, step, tpu, xla
from tests.support.spaces import MS, event, host, line, plane, space
from tests.support.traces import read_json
from xfleet.measures import measure_profile
from xfleet.xspace import decode_profile


def marker(name, number, start, duration, **stats):
    return event(name, start, duration, _r=1, step_num=number, **stats)


def main_steps(*planes):
    steps = measure_profile(decode_profile(space(*planes)))["steps"]
    return [(row["step_name"], row["step"]) for row in steps.to_pylist()]


def began_at(nanoseconds):
    return plane("Task Environment", stats={"profile_start_time": 1_767 * 10**15 + nanoseconds})


def test_a_period_has_the_gap_before_its_step_but_no_step_of_another_kind():
    main = host(
        *(step(n, start, 10) for n, start in enumerate([0, 12, 100, 116])),
        *(marker("eval", n, 30 + 10 * n, 9) for n in range(6)),
    )
    assert rows("steps", "step_name step period_ps", main) == [
        ("train", 0, 10 + 6),  # With the median of the gaps 2, 11 and 6.
        ("train", 1, 10 + 2),
        ("eval", 0, 9 + 8),
        *(("eval", n, 9 + 1) for n in range(1, 6)),
        ("train", 2, 10 + 11),
        ("train", 3, 10 + 6),
    ]


def test_with_no_train_the_kind_with_most_steps_is_the_main_one():
    main = host(marker("prefill", 0, 0, 90), *(marker("decode", n, 90 + n, 1) for n in range(3)))
    assert rows("steps", "step_name", main) == [("prefill",), *[("decode",)] * 3]
    assert main_steps(main) == [("decode", n) for n in range(3)]


def test_kinds_that_nest_are_all_kept():
    main = line(marker("epoch", 0, 0, 100), step(0, 0, 40), step(1, 50, 40))
    source = plane("/host:CPU", main, line(xla("dot", 0, 30), xla("dot", 50, 30), id=2))
    assert rows("steps", "step_name compute_ps", source) == [*[("train", 30)] * 2, ("epoch", 60)]
    assert main_steps(source) == [("train", 0), ("train", 1)]


@pytest.mark.parametrize(
    ("names", "modules", "kinds"),
    [
        (["train 7", "eval 0", "train 8"], [], ["train", "eval"]),
        (
            ["7", "9", "8"],
            ["jit_train(1)", "jit_eval(2)", "jit_train(1)"],
            ["jit_train", "jit_eval"],
        ),
    ],
)
def test_kinds_on_a_line_of_steps(names, modules, kinds):
    steps, modules = (
        [event(n, 10 * i, 9) for i, n in enumerate(titles)] for titles in (names, modules)
    )
    device = tpu([event("dot", 10 * i, 9) for i in range(3)], steps, modules)
    main, other = kinds
    assert rows("steps", "step_name", device) == [(main,), (other,), (main,)]
    assert main_steps(device) == [(main, 7), (main, 8)]


def test_the_main_kind_is_that_of_the_run_and_not_of_each_host(tmp_path):
    put(tmp_path / "r/trainer.xplane.pb", space(host(step(0, 0, 9), event("fit", 1, 5))))
    evals = [marker("eval", n, 10 * n, 9) for n in range(5)]
    put(tmp_path / "r/judge.xplane.pb", space(host(*evals, event("score", 1, 5))))
    output = ingest(tmp_path)
    assert query(output, "SELECT host FROM steps") == [("trainer",)]
    assert query(output, "SELECT name FROM step_ops") == [("fit",)]
    assert query(output, "SELECT step_name, count(*) FROM all_steps GROUP BY 1 ORDER BY 1") == [
        ("eval", 5),
        ("train", 1),
    ]
    assert query(output, "SELECT step_name, name FROM all_step_ops ORDER BY 1") == [
        ("eval", "score"),
        ("train", "fit"),
    ]


@pytest.mark.parametrize(
    ("outer", "name"),
    [
        ([event("train_function", 0, 50, tf_function_call="notTraced")], "train_function"),
        ([event("EagerExecute: __inference_train_function_12", 0, 50)], "train_function"),
        ([], "FunctionRun"),
    ],
)
def test_a_step_of_tensorflow_lasts_as_long_as_its_function(outer, name):
    main = line(*outer, event("FunctionRun", 0, 1, _r=1, id=9), event("log:WriteSummary", 60, 5))
    work = line(event("ExecutorState::Process", 2, 48, id=9), event("a:MatMul", 3, 40), id=2)
    data = line(event("FunctionRun", 70, 1, _r=1, id=4), id=3, name="tf_data_iterator_resource")
    source = plane("/host:CPU", main, work, data)
    assert rows("steps", "step_name duration_ps compute_ps", source) == [(name, 50, 40)]


def test_a_single_step_on_a_gpu_has_the_wait_for_its_input():
    steps = line(event("0", 80, 20, group_id=0), name="Steps")
    device = plane("/device:GPU:0", line(event("gemm", 80, 20), name="Stream #1"), steps)
    source = host(step(2, 0, 100, group_id=0), event("next:IteratorGetNext", 0, 80))
    assert rows("step_parts", "step part activity time_ps", source, device) == [
        (2, "compute", None, 20),
        (2, "idle", "input", 80),
    ]


@pytest.mark.parametrize(
    ("lengths", "complete"),
    [
        ([30, 100, 101, 99, 20], [0, 1, 1, 1, 0]),
        ([98, 100, 101, 99, 100], [1, 1, 1, 1, 1]),
        ([300, 100, 101, 99, 100], [1, 1, 1, 1, 1]),
        ([100, 300, 100], [1, 1, 1]),
        ([30, 100, 60], [0, 1, 0]),
        ([30, 100], [0, 1]),
        ([300, 100], [1, 1]),
    ],
)
def test_steps_that_the_capture_cut(lengths, complete):
    spans = [(sum(lengths[:n]), length) for n, length in enumerate(lengths)]
    device = tpu(
        [event("dot", *s) for s in spans], [event(str(n), *s) for n, s in enumerate(spans)]
    )
    assert [flag for (flag,) in rows("steps", "is_complete", device)] == complete


def test_a_step_whose_marker_began_before_the_capture_counts_back():
    steps = [event(str(n), 10 * n, 10, **{"group_id": n} if n else {}) for n in range(3)]
    markers = host(step(500, 10, 9, group_id=1), step(501, 20, 9, group_id=2))
    assert rows("steps", "step", markers, tpu([event("dot", 0, 30)], steps)) == [
        (499,),
        (500,),
        (501,),
    ]


@pytest.mark.parametrize("has_clocks", [True, False])
@pytest.mark.parametrize("firsts", [(7, 8, 9), (8, 7, 10), (3, 6, 5)])
def test_hosts_are_joined_when_numbers_start_again(tmp_path, firsts, has_clocks):
    for name, first in zip("abc", firsts, strict=True):
        count = 6 if name == "c" else 20  # It may see no restart at all.
        # A step's length tells which one it is.
        steps = [step(n % 8, (n - first) * MS, 1000 + n) for n in range(first, first + count)]
        clock = [began_at(first * 10**6)] * has_clocks
        put(tmp_path / f"r/{name}.xplane.pb", space(host(*steps), *clock))
    output = ingest(tmp_path)
    assert query(output, "SELECT DISTINCT duration_ps - step FROM steps") == [
        (1000 + min(firsts) // 8 * 8,)
    ]

    assert (
        xfleet(
            "merge",
            output,
            "--run=r",
            "--steps=10:10",
            "--hosts",
            "a",
            "b",
            "--to",
            tmp_path / "m.json.gz",
        ).status
        == 0
    )
    events = read_json((tmp_path / "m.json.gz").read_bytes()).events
    assert [each.duration for each in events] == [1010] * 2


def test_numbers_that_skip_stay_as_they_are():
    assert rows("steps", "step", host(step(5, 0, 1), step(9, 1, 1), step(10, 2, 1))) == [
        (5,),
        (9,),
        (10,),
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_two_captures_in_one_file_keep_their_clocks_and_steps(order):
    def capture(number, delay_ns, length):
        planes = [began_at(delay_ns), host(step(number, 0, length)), tpu([event("dot", 0, length)])]
        return planes[::order]

    planes = [*capture(10, 0, 2 * MS), *capture(11, 3 * 10**6, 3 * MS)]
    assert rows("steps", "step start_ps duration_ps compute_ps", *planes) == [
        (10, 0, 2 * MS, 2 * MS),
        (11, 3 * MS, 3 * MS, 3 * MS),
    ]


@pytest.mark.parametrize("wrong", [2, 9])
def test_an_impossible_end_costs_no_step_its_time(wrong):
    main, kernels = [], []
    for n in range(10):
        main += [step(n, 30 * n, 25), event("cuLaunchKernel", 30 * n, 1, correlation_id=n)]
        kernels += [event("k", 30 * n + 1, 5000 if n == wrong else 20, correlation_id=n)]
    planes = host(*main), gpu(*kernels)
    assert rows("steps", "duration_ps compute_ps", *planes) == [(25, 20)] * 10
    assert rows("ops", "total_ps", *planes) == rows("kernels", "total_ps", *planes) == [(200,)]
    ((problem, is_grave, fault),) = rows("doubts", "problem is_grave fault", *planes)
    assert ("impossible ends on 1 " in problem, is_grave, fault) == (True, False, "impossible_ends")


def test_a_collective_may_wait_long_beside_other_kernels():
    kernels = [
        event("nccl", 0, 1),
        event("nccl", 10, 50),
        *(event("k", t, 9) for t in (11, 21, 60)),
    ]
    assert rows("doubts", "problem", host(step(0, 0, 70)), gpu(*kernels)) == []


STEPS = st.lists(
    st.tuples(st.sampled_from(["train", "eval"]), st.integers(0, 9), st.integers(1, 20)),
    min_size=1,
    max_size=8,
)
SPANS = st.lists(
    st.tuples(st.sampled_from(["gemm", "nccl", "Memcpy"]), st.integers(0, 99), st.integers(1, 9)),
    max_size=9,
)


@given(STEPS, SPANS, SPANS)
def test_the_parts_of_a_step_add_up_to_its_period(steps, kernels, annotations):
    markers, now = [], 0
    for number, (name, gap, length) in enumerate(steps):
        markers.append(marker(name, number, now + gap, length))
        now += gap + length
    streams = (line(event(*k), id=i, name=f"Stream #{i}") for i, k in enumerate(kernels))
    planes = host(*markers, *(event(*a) for a in annotations)), plane("/device:GPU:0", *streams)
    parts = rows("step_parts", "step_name step time_ps", *planes)
    columns = "step_name step period_ps idle_ps transfer_ps"
    for name, number, period, idle, transfer in rows("steps", columns, *planes):
        total = sum(time for *each, time in parts if each == [name, number])
        # The first step has half of each of two gaps, and each part rounds down.
        assert period - (8 if number == 0 else 0) <= total <= period
        assert 0 <= transfer <= idle


def test_the_parts_of_a_step_include_the_gap_before_it():
    main = host(step(0, 0, 10), event("load", 10, 4), step(1, 14, 10), step(2, 32, 10))
    device = gpu(*(event("k", start, 10) for start in (0, 14, 32)))
    assert sorted(rows("step_parts", "step activity time_ps", main, device), key=str) == [
        (0, "input", 2),  # The first step gets half of each of the two middle gaps.
        (0, "untraced", 4),
        (0, None, 10),
        (1, "input", 4),
        (1, None, 10),
        (2, "untraced", 8),
        (2, None, 10),
    ]
