"""Records five steps of a real PyTorch job on a CPU, whose samples take 10 ms each to load.

python scripts/record_pytorch.py FOLDER
"""

import gzip
import json
import sys
import tempfile
import time
from pathlib import Path

import torch


class SlowSamples(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return 24

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(0.01)
        return torch.ones(64)


def record(path: Path) -> None:
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=0, warmup=1, active=5, repeat=1),
        on_trace_ready=lambda profiler: profiler.export_chrome_trace(str(path)),
        record_shapes=True,
    ) as profiler:
        for batch in torch.utils.data.DataLoader(SlowSamples(), batch_size=4):
            model(batch).square().mean().backward()
            optimizer.step()
            profiler.step()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(path := Path(scratch, "host.pt.trace.json"))
        text = path.read_text().replace(f"{scratch}/", "")
    if name := json.loads(text).get("host_name"):
        text = text.replace(f'"{name}"', '"host"')
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    (folder / f"{path.name}.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
