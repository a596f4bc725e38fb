"""Runs a small real job on one NVIDIA GPU, before or after one fix. It needs `torch` and `jax`.

python scripts/record_gpu.py JOB before|after [FOLDER]

Given a folder, the framework's own profiler records into it. Without one, the job is for Nsight
Systems to record: `scripts/record_nsight.py` runs it so.
"""

import gzip
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import count
from pathlib import Path

import torch
from torch import distributed, nn
from torch.cuda import nvtx
from torch.profiler import profile, record_function, schedule
from torch.utils.data import DataLoader, Dataset

WIDTH, ROWS, WARM_UP, STEPS = 4096, 8192, 4, 8

Span = Callable[[str], AbstractContextManager[object]]
Job = Callable[[bool, Span], Iterator[None]]


def work(span: Span, name: str, ms: float) -> None:
    with span(name):
        until = time.perf_counter() + ms / 1000
        while time.perf_counter() < until:
            pass


def trainer(span: Span, layers: int = 4) -> Callable[[torch.Tensor], torch.Tensor]:
    pairs = ((nn.Linear(WIDTH, WIDTH), nn.GELU()) for _ in range(layers))
    model = nn.Sequential(*(each for pair in pairs for each in pair)).cuda().bfloat16()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def train(batch: torch.Tensor) -> torch.Tensor:
        with span("forward"):
            with span("mlp"):
                hidden = model(batch)
            with span("loss"):
                loss = hidden.square().mean()
        with span("backward"):
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return train


def ones(rows: int = ROWS, width: int = WIDTH) -> torch.Tensor:
    return torch.ones(rows, width, device="cuda", dtype=torch.bfloat16)


def torch_sync(fixed: bool, span: Span) -> Iterator[None]:
    """The host's work cannot overlap the GPU's, since it reads each loss."""
    train, batch = trainer(span), ones()
    while True:
        work(span, "update_metrics", 6)
        loss = train(batch)
        if not fixed:
            with span("log_loss"):
                loss.item()
        yield


def torch_kernel(fixed: bool, span: Span) -> Iterator[None]:
    train, batch, scores = trainer(span), ones(), torch.rand(64, 1 << 20, device="cuda")
    while True:
        loss = train(batch)
        if not fixed:
            with span("rank_scores"):
                scores.sort()
        loss.item()
        yield


def torch_graphs(fixed: bool, span: Span) -> Iterator[None]:
    """Its kernels are shorter than their launches."""
    state, weight, graph = ones(256, 512), ones(512, 512) / 512, torch.cuda.CUDAGraph()

    def layers() -> torch.Tensor:
        hidden = state
        for _ in range(60):
            hidden = torch.tanh(hidden @ weight)
        return hidden.sum()

    layers()
    with torch.cuda.graph(graph) if fixed else nullcontext():
        total = layers()
    while True:
        with span("layers"):
            if fixed:
                graph.replay()
            else:
                total = layers()
        total.item()
        yield


class Samples(Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return 1000

    def __getitem__(self, index: int) -> torch.Tensor:
        with nvtx.range("decode_sample"):
            return torch.ones(256, WIDTH, dtype=torch.bfloat16)


def torch_ranks(fixed: bool, span: Span) -> Iterator[None]:
    """Under `torchrun`. NCCL cannot put two ranks on one GPU, so they meet through Gloo."""
    distributed.init_process_group("gloo")
    train, flag = trainer(span, layers=2), torch.ones(1)
    for batch in DataLoader(Samples(), batch_size=None, num_workers=1, pin_memory=True):
        work(span, "tokenize", 30 if distributed.get_rank() == 1 and not fixed else 10)
        train(batch.cuda(non_blocking=True)).item()
        distributed.all_reduce(flag)
        yield


def jax_job(fault: str, fixed: bool, span: Span) -> Iterator[None]:
    import jax
    import jax.numpy as jnp

    is_small = fault == "graphs"
    width, layers = (512, 60) if is_small else (WIDTH, 16)
    options = {"xla_gpu_enable_command_buffer": ""} if not (is_small and fixed) else {}

    @partial(jax.jit, compiler_options=options)
    def train_step(x: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        with jax.named_scope("mlp"):
            for _ in range(layers):
                x = jnp.tanh(x @ x / width)
        with jax.named_scope("rank_scores"):
            best = jnp.sort(scores)[:, -8:].sum() if fault == "kernel" and not fixed else 0
        return x, x.sum() + best

    x = jnp.ones((width, width), jnp.bfloat16)
    scores = jax.random.uniform(jax.random.key(0), (16, 1 << 20))
    for step in count(1):
        if fault == "sync":
            work(span, "update_metrics", 3)
        x, loss = train_step(x, scores)
        if not (fault == "sync" and fixed) or step in (WARM_UP, WARM_UP + STEPS):
            with span("log_loss"):
                float(loss)
        yield


JOBS: dict[str, Job] = {
    "torch-sync": torch_sync,
    "torch-kernel": torch_kernel,
    "torch-graphs": torch_graphs,
    "torch-ranks": torch_ranks,
    **{f"jax-{fault}": partial(jax_job, fault) for fault in ("sync", "kernel", "graphs")},
}


def warmed_up(job: Job, fixed: bool, span: Span) -> Iterator[None]:
    steps = job(fixed, span)
    for _ in range(WARM_UP):
        next(steps)
    torch.cuda.synchronize()
    return steps


def with_kineto(job: Job, fixed: bool, folder: Path) -> None:
    steps = warmed_up(job, fixed, record_function)
    with profile(
        schedule=schedule(wait=0, warmup=1, active=STEPS, repeat=1),
        on_trace_ready=lambda done: done.export_chrome_trace(str(folder / "host.pt.trace.json")),
        record_shapes=True,
    ) as profiler:
        for _ in range(STEPS + 1):
            next(steps)
            profiler.step()


def with_xprof(job: Job, fixed: bool, folder: Path) -> None:
    import jax

    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")  # No paths in the HLO.
    steps = warmed_up(job, fixed, jax.profiler.TraceAnnotation)
    with jax.profiler.trace(folder):
        for step in range(STEPS):
            with jax.profiler.StepTraceAnnotation("train", step_num=step):
                next(steps)


def publish(scratch: Path, folder: Path) -> None:
    """Gzipped, and without the path that Kineto notes."""
    folder.mkdir(parents=True, exist_ok=True)
    for path in scratch.glob("*.json"):
        trace = path.read_text().replace(f"{scratch}/", "").encode()
        (folder / f"{path.name}.gz").write_bytes(gzip.compress(trace, mtime=0))
    for path in scratch.rglob("*.xplane.pb"):
        (folder / "host.xplane.pb.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))


def for_nsight(job: Job, fixed: bool) -> None:
    """`RANGES` says which ranges it has: any of `steps`, `spans`, `ops` and `shapes`."""
    ranges = os.environ.get("RANGES", "").split()
    steps = warmed_up(job, fixed, nvtx.range if "spans" in ranges else nullcontext)
    torch.cuda.profiler.start()
    with torch.autograd.profiler.emit_nvtx("ops" in ranges, record_shapes="shapes" in ranges):
        for step in range(WARM_UP, WARM_UP + STEPS):
            with (nvtx.range if "steps" in ranges else nullcontext)(f"iteration {step}"):
                next(steps)
    torch.cuda.synchronize()
    torch.cuda.profiler.stop()


if __name__ == "__main__":
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    name, when, *folders = sys.argv[1:]
    if folders:
        record = with_xprof if name.startswith("jax") else with_kineto
        with tempfile.TemporaryDirectory() as scratch:
            record(JOBS[name], when == "after", Path(scratch))
            publish(Path(scratch), Path(folders[0], name, when))
    else:
        for_nsight(JOBS[name], when == "after")
