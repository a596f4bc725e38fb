"""Where the time of a job goes, from py-spy's samples of its running threads."""

import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from benchmarks import fleets, inputs
from benchmarks.inputs import CACHE
from benchmarks.measuring import OUTPUT, report

# A sample counts for the first of these that its stack matches.
_PARTS = {
    "importing": r"importlib",
    "finding and planning the inputs": r"inputs/_(starting|discovery)|transforms/_(match|spread)",
    "the stage by run": r"results/_stage",
    "the indexes and the report": r"transforms/_indexes|xfleet/report/",
    "choosing and rendering events": r"_piece \(|convert_profile|dropped_by_viewer",
    "gzip": r"trace/_gzip",
    "measuring, and building rows": r"xfleet/(measures|hlo)/",
    "decoding": r"xfleet/(xspace|nodes)/",
    "reading and hashing files": r"xfleet/readers/",
    "writing Parquet and commits": r"xfleet/store/",
    "Beam and the rest": r"",
}
_WAITING = re.compile(r"\((threading|queue)\.py:\d+\)$")


def where_time_goes() -> None:
    """Shares of the core time of whole jobs, with one worker."""
    jobs = {
        "8 JAX profiles": inputs.jax_hosts(8),
        "50 hosts of a large fleet": fleets.two_runs(25),
        "20,000 files of 50 node records": inputs.node_files(20_000, 50),
    }
    for name, logs in jobs.items():
        print(f" {name}")
        samples = _samples_by_part(logs)
        for part in _PARTS:
            report(part, 100 * samples[part] / samples.total(), "%")


def _samples_by_part(logs: Path) -> Counter[str]:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    stacks = CACHE / "stacks.txt"
    spy = [_py_spy(), "record", "--subprocesses", "--rate=70", "--format=raw", "--output", stacks]
    job = [sys.executable, "-m", "xfleet", "run", logs, "--output", OUTPUT]
    stacks.unlink(missing_ok=True)
    subprocess.run([*spy, "--", *job, "--direct_num_workers=1"], capture_output=True)
    samples: Counter[str] = Counter()
    for stack, _, count in (line.rpartition(" ") for line in stacks.read_text().splitlines()):
        if not _WAITING.search(stack):
            samples[next(part for part in _PARTS if re.search(_PARTS[part], stack))] += int(count)
    return samples


def _py_spy() -> Path:
    def install(target: Path) -> None:
        uv = Path(sys.executable).with_name("uv")
        options = ["--quiet", "--python", sys.executable, "--target", target]
        subprocess.check_call([uv, "pip", "install", *options, "py-spy==0.4.4"])

    return inputs.cached("py-spy", install) / "bin/py-spy"
