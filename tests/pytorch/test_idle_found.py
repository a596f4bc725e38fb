"""What the host does while its device is idle, and what to try, on simulated traces."""

import re

import pytest

from tests.support.commands import ROOT, query, xfleet
from tests.support.pytorch import GEMM, Job, findings, read, simulated
from xfleet.words import kernel_name

LOADER = "enumerate(DataLoader)#_{}DataLoaderIter.__next__"
RUNS = {}


def run(step):
    def write(folder):
        job = Job()
        for _ in job.steps(6):
            step(job)
        job.write(folder)

    RUNS[step.__name__] = write


def small_kernels(job, count=40, pause_ms=0.1):
    for _ in range(count):
        job.python(pause_ms)
        job.kernel(0.01, "add_kernel", "aten::add")


@run
def run_on_input(job):
    with job.span("run_on_input"):
        small_kernels(job)


@run
def activation_checkpoint(job):
    with job.span("activation_checkpoint"):
        small_kernels(job)


@run
def load_balance_loss(job):
    job.forward(0.2)
    with job.span("load_balance_loss"):
        small_kernels(job, 3, pause_ms=3)
    job.backward(0.2)


@run
def load_batch_with_a_kernel(job):
    with job.span("load_batch"):
        job.python(40)
        job.kernel(0.05, "div_kernel", "aten::div")
    job.forward()
    job.backward()


@run
def fetch_metrics(job):
    job.forward(0.2)
    job.python(10, "fetch_metrics")


@run
def one_loader(job):
    job.python(10, LOADER.format("SingleProcess"))
    job.forward(0.2)


@run
def saving(job):
    job.forward(0.2)
    with job.span("save_checkpoint"):
        job.kernel(0.1, "copy_kernel", "aten::copy_")
        job.python(10)


@run
def slow_optimizer(job):
    job.forward(0.2)
    with job.span("Optimizer.step#Adam.step"):
        small_kernels(job, 100)


@run
def saving_something_else(job):
    job.forward(0.2)
    job.python(10, "save_predictions")


@run
def optimizer_of_another_library(job):
    job.forward(0.2)
    with job.span("Optimizer.step#Muon.step"):
        small_kernels(job, 100)


@run
def many_launches_beside_a_graph(job):
    small_kernels(job, 100)
    with job.graph():
        job.kernel(0.05)


@run
def allocating(job):
    job.call("cudaMalloc", until=job.host + 5000)
    job.forward(0.2)


@run
def between_graphs(job):
    for _ in range(20):
        job.python(0.3)
        with job.graph():
            job.kernel(0.05)


@run
def sync_in_each_layer(job):
    for _ in range(10):
        job.kernel(1)
        with job.span("route"):
            job.sync()
        small_kernels(job, 4)


@run
def sync_that_costs_nothing(job):
    job.train()


@run
def gaps_inside_a_graph(job):
    with job.graph():
        for _ in range(500):
            job.kernel(0.005)
    job.sync()


@run
def queued_small_kernels(job):
    job.kernel(5)
    for _ in range(600):
        job.kernel(0.008, "add_kernel", "aten::add")


@run
def copy_within_the_device(job):
    job.forward(0.2)
    job.copy(3, "Memcpy DtoD (Device -> Device)")


@run
def copy_to_the_device(job):
    job.forward(0.2)
    job.copy(3, "Memcpy HtoD (Pageable -> Device)")


@run
def unknown_category(job):
    start = job.host.copy()
    with job.span("forward"):
        small_kernels(job)
    job.add("warp_drive_events", "jump", start, job.host, pid=5, tid=1)


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return simulated(tmp_path_factory, RUNS)


@pytest.mark.parametrize(
    ("run", "reason", "confidence", "advice"),
    [
        ("run_on_input", "launches", "firm", "CUDA graphs"),
        ("activation_checkpoint", "launches", "firm", "CUDA graphs"),
        ("load_balance_loss", "python", "firm", "^$"),
        ("load_batch_with_a_kernel", "input", "firm", "^Load the next batches"),
        ("fetch_metrics", "input", "tentative", "^Load the next batches"),
        ("one_loader", "input", "firm", "`DataLoader` some `num_workers`"),
        ("saving", "checkpoint", "firm", "in the background"),
        ("slow_optimizer", "optimizer", "firm", "fused=True"),
        ("saving_something_else", "checkpoint", "tentative", "in the background"),
        ("optimizer_of_another_library", "optimizer", "firm", "^$"),
        ("many_launches_beside_a_graph", "launches", "firm", "Capture those kernels too"),
        ("allocating", "allocation", "firm", "Warm up"),
        ("between_graphs", "launches", "firm", "^It replays graphs already"),
        ("unknown_category", "launches", "tentative", "CUDA graphs"),
    ],
)
def test_idle_time_goes_by_what_the_host_does(output, run, reason, confidence, advice):
    first = findings(output, run)[0]
    assert (first["kind"], first["reason"], first["confidence"]) == (
        "host_bound",
        reason,
        confidence,
    )
    assert re.search(advice, first["advice"])


def test_a_sync_is_named_with_its_caller_and_costs_the_idle_time_that_follows(output):
    (found,) = (f for f in findings(output, "sync_in_each_layer") if f["kind"] != "op")
    assert (found["kind"], found["cause"], found["confidence"]) == ("sync", "aten::item", "firm")
    assert "`cudaStreamSynchronize`, called by `aten::item` in `route`" in found["text"]
    assert found["cost_ms"] == pytest.approx(10 * 4 * 0.1, 0.1)


@pytest.mark.parametrize(
    "run", ["sync_that_costs_nothing", "gaps_inside_a_graph", "queued_small_kernels"]
)
def test_a_host_that_keeps_up_is_not_blamed(output, run):
    assert {finding["kind"] for finding in findings(output, run)} == {"op"}


def test_advice_on_a_copy_goes_by_its_direction(output):
    within, to = (findings(output, f"copy_{n}_the_device", "transfer")[0] for n in ("within", "to"))
    assert (within["advice"], to["advice"][:23]) == ("", "Copy from pinned memory")
    assert "Try: \n" not in xfleet("explain", output, "--run=copy_within_the_device").out


def test_events_of_an_unknown_category_are_a_doubt(output):
    (doubt,) = findings(output, "unknown_category", "doubt")
    assert (doubt["reason"], "`warp_drive_events`" in doubt["text"]) == ("unknown_events", True)


def test_the_readmes_query_ranks_the_time_of_devices(output):
    sql = re.search(r"xfleet sql out/mine '(.*)'", (ROOT / "README.md").read_text())[1]
    assert query(output, sql)[0][0] == "aten::mm"
    assert not {"aten::item", "load_batch"} & {name for name, _ in query(output, sql)}


def test_diff_blames_the_kernels_and_not_the_host_that_waits_for_them(tmp_path):
    for name, ms in {"before": 1, "after": 2}.items():
        job = Job()
        for _ in job.steps(6):
            job.forward(ms)
            job.sync("aten::_local_scalar_dense")
            job.backward(ms)
            job.sync("my::blocking_op")
        job.write(tmp_path / "in" / name)
    rows = xfleet("diff", read(tmp_path / "in"), "before", "after", "--format=json").rows
    assert [(r["name"], round(r["growth_ms"])) for r in rows if abs(r["growth_ms"]) > 0.2] == [
        ("aten::mm", 12)
    ]


@pytest.mark.parametrize(
    ("runtime", "work"),
    [
        ("privateuse1_runtime", "kernel"),
        ("xpu_driver", "kernel"),
        ("mtia_runtime", "mtia_ccp_events"),
    ],
)
def test_other_back_ends_are_devices(tmp_path, runtime, work):
    job = Job()
    for _ in job.steps(3):
        job.train()
    for event in job.events[0]:
        event["cat"] = {"cuda_runtime": runtime, "kernel": work}.get(event["cat"], event["cat"])
    job.write(tmp_path / "in/run")
    (found,) = findings(read(tmp_path / "in"), "run")
    assert (found["cause"], found["cost_ms"]) == ("aten::mm", pytest.approx(12, 0.01))


def test_the_capture_of_a_graph_gets_no_verdict_under_any_name(tmp_path):
    job = Job()
    job.kernel(0.01)
    job.call("cudaStreamBeginCapture")
    for _ in range(20):
        job.call("cudaLaunchKernel")
    job.call("cudaStreamEndCapture")
    job.write(tmp_path / "in/run")
    reasons = [finding["reason"] for finding in findings(read(tmp_path / "in"), "run")]
    assert reasons == ["graph_capture"]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        (
            "void flash::flash_fwd_kernel<Traits<128, 64>>(Params)",
            "flash::flash_fwd_kernel",
        ),
        ("ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)", "ncclDevKernel_Generic"),
        (
            "void at::native::vectorized_elementwise_kernel<4, FillFunctor<float>>(int)",
            "vectorized_elementwise_kernel<FillFunctor>",
        ),
        ("void at::native::(anonymous namespace)::softmax<float>(float*)", "softmax"),
        (
            "_ZN5aiter24add_rmsnorm_quant_kernelIDF16bLi256EEEvPT0_",
            "aiter::add_rmsnorm_quant_kernel",
        ),
        ("void cross_device_reduce_2stage<half, 8>", "cross_device_reduce_2stage"),
        (GEMM, "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n..."),
        *[
            (name, name)
            for name in (LOADER, "a/b.py(3): f", "PjitFunction(f)", "aten::mm", "void the cache")
        ],
    ],
)
def test_a_kernel_is_called_what_a_person_would_say(name, said):
    assert kernel_name(name) == said
