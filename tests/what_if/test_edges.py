"""Simulated jobs on GPUs. Each is predicted from one recording, and then really changed."""

from contextlib import contextmanager

import numpy as np
import pytest

from tests.support.commands import query, xfleet
from tests.support.pytorch import AUTOGRAD, MAIN, Job, simulated

QUEUE_DEPTH = 300
WITH_WORKERS = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"


class Rank(Job):
    """With the waits that leave no sync in a trace."""

    stream, batches, loaded_at = 7, 0, 0

    def _run(self, name, start, end, cat="kernel", args=lambda rank: {}):
        super()._run(name, start, end, cat, args)
        for rank in self.ranks:
            self.events[rank][-1]["tid"] = self.stream

    @contextmanager
    def on_side_stream(self):
        """It begins after what the main stream has queued. Gives a function that joins it."""
        main, self.stream, done = self.gpu.copy(), 20, np.zeros(self.size)

        def join():
            self.call("cudaStreamWaitEvent")
            self.gpu = np.maximum(self.gpu, done)

        self.call("cudaStreamWaitEvent")
        yield join
        done[:], self.gpu, self.stream = self.gpu, main, 7

    def copy_to_host(self):
        with self.span("aten::copy_", "cpu_op"):
            start = np.maximum(self.gpu + 1, self.host + 5)
            self.call("cudaMemcpyAsync", until=start + 55)
            self._run("Memcpy DtoH (Device -> Pageable)", start, start + 50, "gpu_memcpy")

    def poll(self):
        with self.span("wait_for_tokens"):
            self.host = np.maximum(self.host, self.gpu + 10)


def gemms(job, count, ms):
    for _ in range(count):
        job.kernel(ms)


def with_input(job, load=1, kernels=1, sync=1):
    job.python(12 * load, "load_batch")
    gemms(job, 10, 2 * kernels)
    if sync:
        with job.span("log_loss"):
            job.sync()


def with_autograd(job, load=1):
    job.python(30 * load, "load_batch")
    gemms(job, 3, 0.5)
    job.thread = AUTOGRAD
    with job.span("autograd::engine::evaluate_function: MmBackward0", "cpu_op"):
        for _ in range(10):
            job.python(1)
            job.kernel(0.5)
    job.thread = MAIN
    job.optimizer()
    job.sync()


def ending_with(wait):
    def step(job, kernels=1):
        gemms(job, 10, 2 * kernels)
        wait(job)
        job.python(5, "detokenize")

    return step


def with_a_full_queue(job, kernels=1):
    for _ in range(400):
        ends = [e["ts"] + e["dur"] for e in job.events[0][-4 * QUEUE_DEPTH :] if e["pid"] == 0]
        with job.span("aten::mm", "cpu_op"):
            job.call("cudaLaunchKernel", until=ends[-QUEUE_DEPTH] + 3 if ends[QUEUE_DEPTH:] else 0)
        start = np.maximum(job.gpu + 1, job.host + 5)
        job._run("gemm_kernel", start, start + job.us(0.1 * kernels))


def launch_bound(job, kernels=1, host=1):
    for _ in range(20):
        job.python(0.5 * host)
        job.kernel(0.1 * kernels)
    job.sync()


def with_an_overlapped_all_reduce(job, kernels=1, collectives=1):
    gemms(job, 5, 2 * kernels)
    with job.on_side_stream() as join:
        job.collective(8 * collectives)
    gemms(job, 6, 2 * kernels)
    join()
    gemms(job, 2, 2 * kernels)
    job.sync()


def with_streams_in_turn(job, kernels=1):
    """As in tensor parallelism. The trace has no call that makes one stream wait for the other."""
    for _ in range(6):
        job.kernel(2 * kernels)
        job.stream = 20
        job.collective(0.5)
        job.stream = 7
    job.sync()


def with_late_ranks(job, first=1, second=1):
    job.python(np.array([30 * first, 20 * second, 5, 5]), "load_batch")
    gemms(job, 5, 2)
    job.collective(2)
    job.optimizer()
    job.sync()


def with_a_barrier(job, barrier=1):
    job.python(np.array([20, 5]), "first_phase")
    if barrier:
        job.collective(0.1, "ncclDevKernel_Barrier")
        job.sync()
    job.python(np.array([5, 20]), "second_phase")
    job.collective(1)
    job.sync()


def with_nested_ops(job, linear=1):
    for _ in range(3):
        with job.span("aten::linear", "cpu_op"), job.span("aten::matmul", "cpu_op"):
            job.kernel(3 * linear)
        job.kernel(2)
    job.sync()


def behind_a_loader(span, workers):
    """Its workers are not in the trace. Each batch takes one of them 30 ms for each worker."""

    def step(job, kernels=1, load=1):
        if job.batches and job.batches % workers == 0:
            job.loaded_at = job.loaded_at + 30_000 * workers * load
        job.batches += 1
        with job.span(span):
            job.host = np.maximum(job.host + 100, job.loaded_at)
        gemms(job, 4, 4 * kernels)
        job.sync()

    return step


def with_modules(job, attention=1):
    for block in range(2):
        with job.module(f"Block_{block}"):
            with job.module(f"Attention_{block}"):
                gemms(job, 2, 3 * attention)
            gemms(job, 2, 1)
    job.sync()


def with_a_graph(job, attention=1):
    job.python(1, "schedule")
    job.decode(2 * attention)


HALVED = {"kernels": 0.5}, "--scale=kernels=0.5"
# The step, its ranks, what is really changed, and the same as a question.
CASES = {
    "input": (with_input, 1, {"load": 0.25}, "--scale=load_batch=0.25"),
    "slower": (with_input, 1, {"kernels": 2}, "--scale=aten::mm=2"),
    "sync": (with_input, 1, {"sync": 0}, "--no_sync=log_loss"),
    "sync-by-op": (with_input, 1, {"sync": 0}, "--no_sync=aten::item"),
    "several": (with_input, 1, {"sync": 0, "kernels": 0.25}, "--no_sync=host --scale=*gemm*=0.25"),
    "autograd": (with_autograd, 1, {"load": 0}, "--scale=load_*=0"),
    "blocking-copy": (ending_with(Rank.copy_to_host), 1, *HALVED),
    "polling": (ending_with(Rank.poll), 1, *HALVED),
    "event-sync": (ending_with(lambda job: job.sync("", "cudaEventSynchronize")), 1, *HALVED),
    "free": (ending_with(lambda job: job.sync("aten::empty", "cudaFree")), 1, *HALVED),
    "queue": (with_a_full_queue, 1, *HALVED),
    "hidden-kernels": (launch_bound, 1, *HALVED),
    "host": (launch_bound, 1, {"host": 0.5}, "--scale=host=0.5"),
    "hidden-collective": (
        with_an_overlapped_all_reduce,
        4,
        {"collectives": 0},
        "--scale=collectives=0",
    ),
    "exposed-by-the-fix": (
        with_an_overlapped_all_reduce,
        4,
        {"kernels": 0.25},
        "--scale=kernels=0.25",
    ),
    "slower-network": (with_an_overlapped_all_reduce, 4, {"collectives": 2}, "--scale=nccl*=2"),
    "streams-in-turn": (with_streams_in_turn, 4, {"kernels": 0.1}, "--scale=kernels=0.1"),
    "latest-rank": (with_late_ranks, 4, {"first": 0}, "--scale=load_batch=0 --hosts rank-0"),
    "second-latest": (with_late_ranks, 4, {"second": 0}, "--scale=load_batch=0 --hosts rank-1"),
    "barrier": (with_a_barrier, 2, {"barrier": 0}, "--scale=*Barrier=0"),
    "outer-op": (with_nested_ops, 1, {"linear": 0.25}, "--scale=aten::linear=0.25"),
    "loader-thread": (behind_a_loader("next_batch", 1), 1, *HALVED),
    "loader-worker": (behind_a_loader(WITH_WORKERS, 1), 1, *HALVED),
    "loader-burst": (behind_a_loader(WITH_WORKERS, 3), 1, *HALVED),
    "faster-loader": (behind_a_loader(WITH_WORKERS, 1), 1, {"load": 0.7}, "--scale=input=0.7"),
    "module": (with_modules, 1, {"attention": 0.5}, "--scale=Attention=0.5"),
    "graph": (with_a_graph, 1, {"attention": 0.5}, "--scale=decode_attention*=0.5"),
}


def recording(step, ranks, changes):
    def write(folder):
        job = Rank(ranks)
        for _ in job.steps(25):
            step(job, **changes)
        job.write(folder, ahead_ms=np.arange(ranks) * 7)

    return write


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    runs = {
        f"{name}/{when}": recording(step, ranks, changed)
        for name, (step, ranks, changes, _) in CASES.items()
        for when, changed in [("before", {}), ("after", changes)]
    }
    return simulated(tmp_path_factory, runs)


@pytest.mark.parametrize("case", CASES)
def test_the_predicted_step_is_that_of_the_changed_job(output, case):
    question = CASES[case][-1].split()
    (row,) = xfleet("whatif", output, f"--run={case}/before", *question, "--format=json").rows
    sql = f"SELECT avg(period_ps) / 1e9 FROM steps WHERE run = '{case}/after' AND step > 0"
    ((real_ms,),) = query(output, sql)
    assert row["predicted_ms"] == pytest.approx(real_ms, rel=0.03)
    assert row["replay_error"] < 0.02


def test_input_that_is_the_threads_own_work_is_not_taken_for_a_wait(tmp_path_factory):
    def noisy(seed):
        def write(folder):
            job = Job(seed=seed, jitter=0.1)
            for _ in job.steps(6 + seed):
                with_input(job)
            job.write(folder)

        return write

    output = simulated(tmp_path_factory, {f"seed-{seed}": noisy(seed) for seed in range(25)})
    gains = query(output, "SELECT gain_ms FROM findings WHERE kind = 'op'")
    assert gains == [(pytest.approx(20, rel=0.1),)] * 25
