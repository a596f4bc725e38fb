"""Runs a program, and measures its time and its peak memory."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from benchmarks.inputs import CACHE

OUTPUT = CACHE / "output"
# As in an installed package, nothing is compiled at each start.
_ENVIRONMENT = {name: v for name, v in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}

# A child's ru_maxrss starts at its parent's, so the parent has to be small.
_LAUNCHER = """if True:
    import resource, subprocess, sys
    status = subprocess.run(sys.argv[2:]).returncode
    peak = resource.getrusage(resource.RUSAGE_CHILDREN)
    open(sys.argv[1], "w").write(f"{peak.ru_maxrss} {peak.ru_utime + peak.ru_stime}")
    sys.exit(status)
"""


class Measured(NamedTuple):
    seconds: float
    megabytes: float
    cpu_seconds: float = 0
    printed: str = ""


def python(
    *arguments: object, executable: str | Path = sys.executable, statuses: Collection[int] = (0,)
) -> Measured:
    with tempfile.NamedTemporaryFile("r") as usage:
        launcher = [sys.executable, "-S", "-c", _LAUNCHER, usage.name]
        os.sync()  # Or it would share the machine with the writing out of earlier files.
        began = time.perf_counter()
        done = subprocess.run(
            [*launcher, executable, *map(str, arguments)],
            capture_output=True,
            text=True,
            env=_ENVIRONMENT,
        )
        seconds = time.perf_counter() - began
        if done.returncode not in statuses:
            sys.exit(done.stderr)
        kilobytes, cpu_seconds = map(float, usage.read().split())
    return Measured(seconds, kilobytes * 1024 / 1e6, cpu_seconds, done.stdout)


def in_process(*arguments: object) -> Measured:
    """For a program that times itself, to leave its imports out."""
    measured = python(*arguments)
    return measured._replace(seconds=float(measured.printed.split()[-1]))


def job(inputs: Path, *flags: str, statuses: Collection[int] = (0,)) -> Measured:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    return python("-m", "xfleet", "run", inputs, "--output", OUTPUT, *flags, statuses=statuses)


def best(measure: Callable[[], Measured], tries: int = 3) -> Measured:
    return min(measure() for _ in range(tries))


def best_in_turn(*sides: Callable[[], Measured], tries: int) -> list[Measured]:
    """The sides of a ratio take turns, so that a slow minute of the machine falls on both."""
    rounds = [[measure() for measure in sides] for _ in range(tries)]
    return [min(side) for side in zip(*rounds, strict=True)]


def report(what: str, value: float, unit: str, target: str = "") -> None:
    print(f"  {what:<62}{value:>12,.2f} {unit:<12}{target and 'target ' + target}", flush=True)
