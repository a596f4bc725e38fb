"""The cases about `xfleet watch`."""

import re
import shutil
import subprocess
import time
from pathlib import Path

from benchmarks.inputs import CACHE, SMALL_PROFILE, cached
from benchmarks.measuring import OUTPUT, report
from tests.support.waiting import watching


def watch() -> None:
    """Latency, idle CPU and growth, while one file changes 40 times."""
    shutil.rmtree(logs := CACHE / "watched", ignore_errors=True)
    logs.mkdir(parents=True)
    with watching(logs, "--output", logs / "out", stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        latencies, megabytes = [], []
        for _ in range(40):
            shutil.copy(SMALL_PROFILE, logs / "new")
            (logs / "new").rename(logs / "host.xplane.pb")
            began = time.perf_counter()
            job.stdout.readline()
            latencies.append(time.perf_counter() - began)
            status = Path(f"/proc/{job.pid}/status").read_text()
            megabytes.append(int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1000)
        time.sleep(3)
        before = _cpu_seconds(job.pid)
        time.sleep(5)
        report("slowest result", max(latencies), "s", "5")
        report("CPU while idle", 100 * (_cpu_seconds(job.pid) - before) / 5, "%")
        halves = max(megabytes[:20]), max(megabytes[20:])
        report(
            f"memory: {halves[0]:.0f} MB, then {halves[1]:.0f} MB", halves[1] / halves[0], "times"
        )


def watch_among_other_files() -> None:
    """How soon a profile is read, with 100,000 unrelated files under the input."""

    def build(target: Path) -> None:
        for index in range(100_000):
            (folder := target / f"checkpoints/{index // 100}").mkdir(parents=True, exist_ok=True)
            (folder / f"shard-{index}").touch()

    logs, latencies = cached("cluttered", build), []
    for folder in (OUTPUT, logs / "run"):
        shutil.rmtree(folder, ignore_errors=True)
    (logs / "run").mkdir()
    with watching(logs, "--output", OUTPUT, "--no_report", stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        for index in range(5):
            time.sleep(3)
            shutil.copy(SMALL_PROFILE, logs / f"run/host-{index}.xplane.pb")
            began = time.perf_counter()
            job.stdout.readline()
            latencies.append(time.perf_counter() - began)
    report("slowest result", max(latencies), "s", "5")


def _cpu_seconds(pid: int) -> float:
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / 100
