"""Records small real PyTorch jobs on a CPU, before or after one fix each. It needs `torch`.

python scripts/record_pytorch_fixes.py FOLDER before|after [JOB...]

Write the prediction from `before` into `tests/data/fixes/predictions.json`, then record `after`.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from record_pytorch import WIDTH, layers, profiled, publish
from torch import distributed, nn
from torch.profiler import record_function
from torch.utils.data import DataLoader, Dataset

STEPS = 12


def work(name: str, ms: float) -> None:
    with record_function(name):
        time.sleep(ms / 1000)


def train(model: nn.Module, rows: int = 512) -> None:
    model(torch.ones(rows, WIDTH)).mean().backward()


class SlowSamples(Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return 1000

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(0.05)
        return torch.ones(WIDTH)


def loader_worker(rank: int, fixed: bool) -> Iterator[None]:
    model = layers(1)
    for _ in DataLoader(SlowSamples(), num_workers=int(fixed)):
        train(model)
        work("update_metrics", 25)
        yield


def op_removed(rank: int, fixed: bool) -> Iterator[None]:
    model, scores = layers(1), torch.rand(256, 1024)
    while True:
        train(model)
        work("update_metrics", 20)
        if not fixed:
            scores.sort()
        yield


def ddp_straggler(rank: int, fixed: bool) -> Iterator[None]:
    model = nn.parallel.DistributedDataParallel(layers(1))
    while True:
        work("tokenize", 40 if rank == 0 else 20 if fixed else 80)
        train(model)
        yield


def all_reduce_overlapped(rank: int, fixed: bool) -> Iterator[None]:
    gradients = torch.ones(12_000_000)
    while True:
        work("forward_backward", 15)
        with record_function("reduce_gradients"):
            reducing = distributed.all_reduce(gradients, async_op=True)
            if not fixed:
                reducing.wait()
        work("update_metrics", 25)
        reducing.wait()
        gradients[:8].zero_()
        yield


def faster_stage(rank: int, fixed: bool) -> Iterator[None]:
    activations = torch.ones(WIDTH)
    while True:
        for _ in range(4):
            if rank == 0:
                work("first_stage", 8)
                distributed.send(activations, 1)
            else:
                distributed.recv(activations, 0)
                work("last_stage", 5 if fixed else 20)
        (distributed.send if rank else distributed.recv)(activations, 1 - rank)
        yield


# With how many ranks each runs.
JOBS: dict[str, tuple[Callable[[int, bool], Iterator[None]], int]] = {
    "loader-worker": (loader_worker, 1),
    "op-removed": (op_removed, 1),
    "ddp-straggler": (ddp_straggler, 2),
    "all-reduce-overlapped": (all_reduce_overlapped, 2),
    "faster-stage": (faster_stage, 2),
}


def run(rank: int, name: str, fixed: bool, folder: Path) -> None:
    torch.set_num_threads(1)
    job, ranks = JOBS[name]
    if ranks > 1:
        store = f"file://{folder / 'store'}"
        distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=ranks)
    steps = job(rank, fixed)
    for _ in range(3):
        next(steps)
    with profiled(folder / f"rank-{rank}.pt.trace.json", STEPS) as profiler:
        for _ in range(STEPS + 1):
            next(steps)
            profiler.step()
    if ranks > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    for name in sys.argv[3:] or JOBS:
        with tempfile.TemporaryDirectory() as scratch:
            arguments = name, sys.argv[2] == "after", Path(scratch)
            torch.multiprocessing.spawn(run, arguments, JOBS[name][1])
            for path in Path(scratch).glob("*.json"):
                publish(path, Path(sys.argv[1], f"torch-{name}", sys.argv[2], f"{path.name}.gz"))
