"""Records small real PyTorch jobs on a CPU. It needs `torch` and `lightning`, and a C++ compiler.

python scripts/record_pytorch.py FOLDER [JOB...]

Each job goes in a subfolder. docs/developing.md says where in `tests/data` they are kept.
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
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torch.utils.flop_counter import FlopCounterMode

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


class Block(nn.Module):
    def __init__(self, is_fused: bool) -> None:
        super().__init__()
        self.is_fused, self.norm = is_fused, nn.LayerNorm(64)
        self.mix, self.up, self.down = nn.Linear(64, 192), nn.Linear(64, 256), nn.Linear(256, 64)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.mix(self.norm(x)).unflatten(2, (3, 4, 16)).permute(2, 0, 3, 1, 4)
        if self.is_fused:
            mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            mixed = (q @ k.mT / 4).softmax(-1) @ v
        x = x + mixed.transpose(1, 2).flatten(2)
        return x + self.down(nn.functional.gelu(self.up(x)))


class Transformer(nn.Module):
    def __init__(self, is_fused: bool = True, is_reentrant: bool | None = None) -> None:
        super().__init__()
        self.is_reentrant, self.embedding = is_reentrant, nn.Embedding(100, 64)
        self.blocks = nn.ModuleList(Block(is_fused) for _ in range(2))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embedding(tokens)
        for block in self.blocks:
            is_kept = self.is_reentrant is None
            x = block(x) if is_kept else checkpoint(block, x, use_reentrant=self.is_reentrant)
        return x


def _convolutions(groups: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 16, 5, stride=2, padding=2),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=2, dilation=2, groups=groups),
        nn.ConvTranspose2d(32, 8, 4, stride=2, padding=1, output_padding=1, groups=groups),
        nn.Unflatten(1, (2, 4)),
        nn.Conv3d(2, 4, (2, 3, 3), stride=(1, 2, 2)),
        nn.Flatten(2),
        nn.Conv1d(4, 4, 7, stride=3),
    )


def models(folder: Path) -> None:
    """Three steps of each, with all options on. `flops.txt` has what PyTorch counts for a step."""
    tokens, images = torch.zeros(4, 256, dtype=torch.long), torch.ones(8, 3, 48, 48)
    jobs = {
        "fused-attention": (Transformer(), tokens),
        "plain-attention": (Transformer(is_fused=False), tokens),
        "checkpointed": (Transformer(is_fused=False, is_reentrant=False), tokens),
        "reentrant": (Transformer(is_fused=False, is_reentrant=True), tokens),
        "convolutions": (_convolutions(1), images),
        "grouped": (_convolutions(4), images),
    }
    options = {"record_shapes": True, "with_stack": True, "profile_memory": True}
    for name, (model, batch) in jobs.items():
        (folder / name).mkdir()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        with FlopCounterMode(display=False) as counter:
            model(batch).square().mean().backward()
        counts = counter.get_flop_counts()["Global"].items()
        (folder / name / "flops.txt").write_text("".join(f"{op} {n}\n" for op, n in counts))
        with profiled(folder / name / "host.pt.trace.json", 3, **options) as profiler:
            for _ in range(4):
                optimizer.zero_grad()
                model(batch).square().mean().backward()
                optimizer.step()
                profiler.step()


JOBS: dict[str, Callable[[Path], None]] = {
    job.__name__.replace("_", "-"): job
    for job in (slow_input, lightning, accumulation, recompile, pipeline, serving, models)
}


def publish(trace: Path, target: Path) -> None:
    """Without the name of this machine, or any of its paths."""
    text = trace.read_text().replace(f"{trace.parent}/", "")
    text = text.replace(json.dumps(socket.gethostname()), '"host"')
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(gzip.compress(text.encode(), mtime=0))


def record(job: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        JOBS[job](Path(scratch))
        for path in Path(scratch).rglob("*.pt.trace.json"):
            name = "host.pt.trace.json" if job == "lightning" else path.relative_to(scratch)
            publish(path, folder / job / f"{name}.gz")
        for path in Path(scratch).rglob("*.txt"):
            (folder / job / path.relative_to(scratch)).write_text(path.read_text())


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    for name in sys.argv[2:] or JOBS:
        record(name, Path(sys.argv[1]))
