"""Records small real PyTorch jobs on a CPU. It needs `torch` and `lightning`, and a C++ compiler.

python scripts/record_pytorch.py FOLDER [JOB...]

Each job goes in a subfolder. `slow-input` is `tests/data/pytorch`, and the rest are `pytorch-jobs`.
"""

import gzip
import json
import os
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import distributed, nn
from torch.profiler import profile, record_function, schedule
from torch.utils.data import DataLoader, Dataset, TensorDataset

WIDTH = 512
STAGES = 2
MICROBATCHES = 4


class SlowSamples(Dataset):
    def __len__(self) -> int:
        return 24

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(0.01)
        return torch.ones(64)


def layers(count: int = 2) -> nn.Module:
    return nn.Sequential(*(m for _ in range(count) for m in (nn.Linear(WIDTH, WIDTH), nn.Tanh())))


@contextmanager
def profiled(path: Path, steps: int, **options: bool) -> Iterator[profile]:
    """After one step to warm up."""
    with profile(
        schedule=schedule(wait=0, warmup=1, active=steps, repeat=1),
        on_trace_ready=lambda profiler: profiler.export_chrome_trace(str(path)),
        **options,
    ) as profiler:
        yield profiler


def slow_input(folder: Path) -> None:
    """Five steps, whose samples take 10 ms each to load."""
    model = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with profiled(folder / "host.pt.trace.json", 5, record_shapes=True) as profiler:
        for batch in DataLoader(SlowSamples(), batch_size=4):
            model(batch).square().mean().backward()
            optimizer.step()
            profiler.step()


def lightning(folder: Path) -> None:
    """Lightning's own profiler, over two epochs of seven training and nine validation steps."""
    from lightning import pytorch as pl

    class Model(pl.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.layers = layers()

        def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
            return self.layers(batch[0]).square().mean()

        def validation_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
            return self.layers(batch[0]).square().mean()

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.SGD(self.parameters(), lr=0.01)

    def loader(batches: int) -> DataLoader:
        return DataLoader(TensorDataset(torch.ones(4 * batches, 128, WIDTH)), batch_size=4)

    profiler = pl.profilers.PyTorchProfiler(
        dirpath=folder, filename="host", schedule=schedule(wait=1, warmup=1, active=17, repeat=1)
    )
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(
        accelerator="cpu", max_epochs=2, num_sanity_val_steps=0, profiler=profiler, **quiet
    )
    trainer.fit(Model(), loader(7), loader(9))


def accumulation(folder: Path) -> None:
    """A profiler step for each of twenty micro-batches, and an update after every fourth."""
    model, batch = layers(), torch.ones(256, WIDTH)
    optimizer = torch.optim.Adam(model.parameters())
    with profiled(folder / "host.pt.trace.json", 20) as profiler:
        for micro_batch in range(21):
            model(batch).square().mean().backward()
            if micro_batch % 4 == 0:
                optimizer.step()
                optimizer.zero_grad()
            profiler.step()


def recompile(folder: Path) -> None:
    """Eight steps. The batch changes its size in the fifth, so `torch.compile` compiles again."""
    model = torch.compile(layers(1), dynamic=False)
    with profiled(folder / "host.pt.trace.json", 8) as profiler:
        for step in range(9):
            model(torch.ones(1024 if step < 5 else 1040, WIDTH)).sum().backward()
            profiler.step()


def pipeline(folder: Path) -> None:
    """Six steps of GPipe's schedule, with a process for each stage."""
    torch.multiprocessing.spawn(_stage, (folder,), STAGES)


def _stage(rank: int, folder: Path) -> None:
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    torch.set_num_threads(1)
    store = f"file://{folder / 'store'}"
    distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=STAGES)
    stage = PipelineStage(layers(), rank, STAGES, torch.device("cpu"))
    gpipe, batch = ScheduleGPipe(stage, MICROBATCHES, nn.MSELoss()), torch.ones(1024, WIDTH)
    with profiled(folder / f"rank-{rank}.pt.trace.json", 6) as profiler:
        for _ in range(7):
            gpipe.step(*([batch] if rank == 0 else []), target=batch)
            profiler.step()
    distributed.destroy_process_group()


def _serve(path: Path, batch: int) -> None:
    """Five times, a prefill and then four decodes, in the marks that vLLM writes."""
    model = layers(4)
    with torch.inference_mode():
        model(torch.ones(8 * batch, WIDTH))
        with profile() as profiler:
            for _ in range(5):
                for requests in (0, 32, 32, batch, batch):
                    context = f"0(0)_generation_{requests}({requests})"
                    context = context if requests else "2(512)_generation_0(0)"
                    with record_function(f"execute_context_{context}"):
                        model(torch.ones(requests or 512, WIDTH)).argmax(dim=1).tolist()
    profiler.export_chrome_trace(str(path))


def serving(folder: Path) -> None:
    """One model under light traffic, and under heavy traffic."""
    for run, batch in {"quiet": 8, "busy": 256}.items():
        (folder / run).mkdir()
        _serve(folder / run / "host.pt.trace.json", batch)


JOBS: dict[str, Callable[[Path], None]] = {
    job.__name__.replace("_", "-"): job
    for job in (slow_input, lightning, accumulation, recompile, pipeline, serving)
}


def record(job: str, folder: Path) -> None:
    """Without the name of this machine, or any of its paths."""
    with tempfile.TemporaryDirectory() as scratch:
        JOBS[job](Path(scratch))
        for path in Path(scratch).rglob("*.pt.trace.json"):
            text = path.read_text().replace(f"{path.parent}/", "")
            text = text.replace(json.dumps(socket.gethostname()), '"host"')
            name = "host.pt.trace.json" if job == "lightning" else path.relative_to(scratch)
            (target := folder / job / f"{name}.gz").parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    for name in sys.argv[2:] or JOBS:
        record(name, Path(sys.argv[1]))
