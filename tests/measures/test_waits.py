"""What counts as compute, and what the host was doing while nothing computed."""

import pytest

from tests.support.planes import gpu, rows, step, tpu, xla
from tests.support.spaces import event, host, line, plane

PARTS = "compute_ps collective_ps transfer_ps idle_ps"


@pytest.mark.parametrize(
    ("name", "category", "role"),
    [
        ("copy-done.2", "copy-done", "transfer"),
        ("slice-done", "async-done", "transfer"),
        ("recv-done.1", "host recv-done", "transfer"),
        ("infeed.1", "infeed", "transfer"),
        ("recv-done.1", "recv-done", "collective"),
        ("all-to-all-done", "async-done", "collective"),
        ("async-collective-done.3", "custom fusion", "collective"),
        ("copy.4", "data formatting", "compute"),
    ],
)
def test_the_roles_of_a_tpus_ops(name, category, role):
    device = tpu([event(name)], constants={name: {"hlo_category": category}})
    assert rows("ops", "role", device) == [(role,)]


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("MemcpyH2D", "transfer"),
        ("CopyDeviceToDevice", "transfer"),
        ("__amd_rocclr_copyBuffer.kd", "transfer"),
        ("void vllm::cross_device_reduce_2stage<half, 8>", "collective"),
        ("twoShotAllReduceKernel", "collective"),
        ("nccldevkernel_allreduce", "collective"),
        ("small_reduce_kernel", "compute"),
        ("loop_copy_fusion", "compute"),
    ],
)
def test_the_roles_of_kernels(name, role):
    assert rows("ops", "role", gpu(event(name))) == [(role,)]


def test_an_op_that_also_clears_memory_still_computes():
    kernels = [
        event(*each, hlo_op="conv") for each in [("Memset", 0), ("gemm", 1, 9), ("Memset", 10)]
    ]
    assert rows("ops", "role occurrences executions", gpu(*kernels)) == [("compute", 3, 1)]


def test_what_runs_under_compute_is_not_exposed_and_a_copy_hides_no_wait():
    events = event("gemm", 0, 40), event("ncclKernel", 30, 30), event("MemcpyH2D", 20, 50)
    streams = (line(each, id=n, name=f"Stream #{n}") for n, each in enumerate(events))
    planes = host(step(0, 0, 100)), plane("/device:GPU:0", *streams)
    assert rows("steps", PARTS, *planes) == [(40, 20, 10, 40)]
    assert rows("step_ops", "name self_ps exposed_ps", *planes) == [
        ("gemm", 40, 40),
        ("ncclKernel", 30, 20),
        ("MemcpyH2D", 50, 10),
    ]


def test_a_tpu_waits_for_its_peers_in_a_barrier():
    waits = line(event("barrier-cores", 0, 30), event("dependency-wait", 90, 5), name="XLA TraceMe")
    device = plane("/device:TPU:0", line(event("dot", 30, 50), name="XLA Ops"), waits)
    assert rows("steps", PARTS, host(step(0, 0, 100)), device) == [(50, 30, 0, 20)]


def test_only_the_chips_that_take_part_have_steps():
    planes = [
        host(step(0, 10, 100)),
        tpu([event("dot", 10, 50)]),
        plane("/device:TPU:0 SparseCore 0", line(event("gather", 50, 20), name="Sparse Core Ops")),
        plane("/device:CUSTOM:Megascale Trace", line(event("send", 10, 20))),
        plane("/device:GPU:1"),
        plane("/device:GPU:2", line(event("power", 20, 1, counter_value=3.0), name="Counters")),
        plane("/device:GPU:3", line(event("init", 0, 5), name="Stream #1")),
        plane("/device:GPU:4", line(event("MemcpyH2D", 20, 5), name="Stream #1")),
    ]
    assert rows("steps", "device", *planes) == [("/device:TPU:0",)]
    assert ("gather", 20, 10) in rows("step_ops", "name self_ps exposed_ps", *planes)
    assert rows("doubts", "problem", *planes) == []


def test_the_tpu_runtimes_spans_are_no_annotations():
    names = ["H2D Dispatch", "Linearize", "LoadProgram", "Acquire semaphore", "DoEnqueueProgram"]
    main = host(
        step(0, 0, 99), *(event(n, 9 * i, 5) for i, n in enumerate([*names, "transpose_x"]))
    )
    assert rows("ops", "name", main) == [("transpose_x",)]


def test_the_ops_of_an_input_pipeline_are_not_compute():
    main = line(step(0, 0, 100), event("next:IteratorGetNext", 0, 70), event("a:MatMul", 70, 30))
    data = line(
        event("Iterator::Map", 0, 70),
        event("InstantiatedCapturedFunction::Run", 0, 70, id=5),
        event("parse:ParseExampleV2", 0, 10),
        id=2,
        name="tf_data_iterator_resource",
    )
    pool = line(event("ExecutorState::Process", 10, 60, id=5), event("d:DecodeJpeg", 10, 60), id=3)
    parts = rows("step_parts", "part activity time_ps", plane("/host:CPU", main, data, pool))
    assert parts == [("compute", None, 30), ("idle", "input", 70)]


def test_an_op_that_a_cpu_hands_to_its_pool_lasts_until_the_pool_is_done():
    first = line(
        xla("dot", 0, 2, _p=1),
        event("ThunkExecutor::Execute (wait for completion)", 3, 97),
        name="tf_XLAPjRtCpuClient",
    )
    pool = line(
        event("ThunkExecutor::Execute", 40, 55),
        xla("all-reduce", 40, 55, _p=2),
        event("end: all-reduce", 94, 1, _c=2),
        event("end: dot", 96, 1, _c=1),  # Only after the ops that waited for it.
        id=2,
        name="tf_XLAEigen",
    )
    source = plane("/host:CPU", first, pool, line(step(0, 0, 100), id=3))
    assert rows("steps", PARTS, source) == [(40, 55, 0, 5)]


@pytest.mark.parametrize(
    ("main", "other", "expected"),
    [
        ([], [], ("untraced", None, None)),
        ([event("log_metrics", 0, 60)], [], ("python", "log_metrics", None)),
        ([event("load_batch", 0, 60), event("decode", 0, 60)], [], ("input", "decode", None)),
        ([event("saveCheckpoint", 0, 60)], [], ("checkpoint", "saveCheckpoint", None)),
        ([event("DataParallel.forward", 0, 60)], [], ("python", "DataParallel.forward", None)),
        ([event("batch_norm", 0, 60)], [], ("python", "batch_norm", None)),
        ([event("step", 0, 60), event("PjitFunction(f)", 0, 60)], [], ("dispatch", "step", None)),
        (
            [event("PjitFunction(f)", 0, 60), event("input_reduce_fusion", 0, 60)],
            [],
            ("dispatch", "PjitFunction(f)", None),
        ),
        (
            [event("PjitFunction(f)", 0, 60), event("backend_compile", 0, 60)],
            [],
            ("compiling", "PjitFunction(f)", None),
        ),
        (
            [event(name, 0, 60) for name in ["$a.py:1 main", "$lax.py:2 full", "$b.py:3 read"]],
            [],
            ("dispatch", "a.py:1 main", "a.py:1"),
        ),
        (
            [event("$core.py:2 load_batch", 0, 60)],
            [],
            ("input", "core.py:2 load_batch", "core.py:2"),
        ),
        (
            [event("$a.py:1 main", 0, 60), event("$fromnumeric.py:9 sort", 0, 60)],
            [],
            ("python", "a.py:1 main", "a.py:1"),
        ),
        ([event("np.asarray(jax.Array)", 0, 60)], [], ("waiting", "np.asarray(jax.Array)", None)),
        ([], [event("IteratorGetNextOp::DoCompute", 0, 60)], ("input", None, None)),
        ([], [event("GpuExecutable::ExecuteThunks", 0, 60)], ("dispatch", None, None)),
    ],
)
def test_what_the_host_does_while_its_device_is_idle(main, other, expected):
    source = plane("/host:CPU", line(step(0, 0, 100), *main), line(*other, id=2, name="tf_worker"))
    parts = rows(
        "step_parts", "part activity cause source time_ps", source, gpu(event("k", 60, 40))
    )
    assert parts == [("compute", None, None, None, 40), ("idle", *expected, 60)]


def test_a_host_is_not_blamed_for_gaps_in_a_program_or_for_another_device():
    first = tpu([event("dot", 0, 10), event("dot", 20, 10)], modules=[event("jit_f(1)", 0, 30)])
    second = tpu([event("dot", 0, 100)], name="/device:TPU:1")
    parts = rows("step_parts", "activity time_ps", host(step(0, 0, 100)), first, second)
    assert parts == [(None, 20), ("inside a program", 10), ("other devices", 70), (None, 100)]


@pytest.mark.parametrize(
    ("device", "warnings", "problem", "fault"),
    [
        (gpu(event("k", 0, 99)), [b"GPU events were dropped"], "lost events", "lost_events"),
        (gpu(event("k", 0, 30)), [], "fall silent", "lost_events"),
        (tpu([event("dot", 0, 99)], stats={"dropped_traces": 4}), [], "lost events", "lost_events"),
        (gpu(event("k", 0, 99), event("k", 0, -5)), [], "impossible times", "clamped_times"),
        (plane("/device:TPU:0"), [], "no op was recorded", "no_device_ops"),
    ],
)
def test_grave_doubts(device, warnings, problem, fault):
    main = host(*(step(n, 10 * n, 9) for n in range(10)))
    (doubt,) = rows("doubts", "problem is_grave fault", main, device, warnings=warnings)
    assert (problem in doubt[0], *doubt[1:]) == (True, True, fault)
