"""Records small real JAX jobs on a CPU, before or after one fix each.

python scripts/record_jax_fixes.py FOLDER before|after [JOB...]

Write the prediction from `before` into `tests/data/fixes/predictions.json`, then record `after`.
"""

import gzip
import queue
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.profiler import StepTraceAnnotation, TraceAnnotation

WIDTH, WARM_UP, STEPS = 512, 3, 16


@partial(jax.jit, static_argnames="layers")
def train_step(x: jax.Array, layers: int) -> jax.Array:
    with jax.named_scope("embed"):
        for _ in range(4):
            x = jnp.tanh(x @ x.T / WIDTH)
    with jax.named_scope("mlp"):
        for _ in range(layers):
            x = jnp.sin(x @ x / WIDTH)
    return x


def work(name: str, ms: float) -> None:
    with TraceAnnotation(name):
        time.sleep(ms / 1000)


def prefetched(load_ms: float) -> Callable[[], None]:
    """Gives a function that takes the next batch from a thread."""
    batches = queue.Queue[None](2)

    def load() -> None:
        for _ in range(WARM_UP + STEPS):
            work("load_batch", load_ms)
            batches.put(None)

    def next_batch() -> None:
        with TraceAnnotation("next_batch"):
            batches.get()

    threading.Thread(target=load, name="loader", daemon=True).start()
    return next_batch


def steps(
    load: Callable[[], None], layers: int, *, lag: int = 0, save_ms: float = 0
) -> Iterator[None]:
    """The host waits for the result of the step `lag` before."""
    results = [jnp.ones((WIDTH, WIDTH))] * (lag + 1)
    for number in count():
        with StepTraceAnnotation("train", step_num=number):
            load()
            results = [*results[1:], train_step(results[-1], layers)]
            with TraceAnnotation("log_loss"):
                results[0].block_until_ready()
        if save_ms and number % 5 == 0:
            work("save_checkpoint", save_ms)
        if number + 1 in (WARM_UP, WARM_UP + STEPS):
            results[-1].block_until_ready()
        yield


def with_a_metric(recompiles: bool) -> Iterator[None]:
    """A second, small program runs in each step. Its shape may change in every fifth."""
    x, metric = jnp.ones((WIDTH, WIDTH)), jax.jit(lambda values: jnp.tanh(values).cumsum().sum())
    for number in count():
        with StepTraceAnnotation("train", step_num=number):
            work("load_batch", 15)
            x = train_step(x, 4)
            with TraceAnnotation("metrics"):
                metric(np.ones(8 + recompiles * (number // 5), np.float32))
            x.block_until_ready()
        yield


def loading(ms: float) -> Callable[[], None]:
    return partial(work, "load_batch", ms)


# Each is given whether it is fixed.
JOBS: dict[str, Callable[[bool], Iterator[None]]] = {
    "input-to-a-thread": lambda fixed: steps(prefetched(60) if fixed else loading(60), 8),
    "faster-loader-thread": lambda fixed: steps(prefetched(20 if fixed else 100), 8),
    "fewer-layers": lambda fixed: steps(loading(20), 8 if fixed else 32),
    "fewer-layers-until-input": lambda fixed: steps(loading(30), 4 if fixed else 48, lag=1),
    "fewer-layers-behind-input": lambda fixed: steps(loading(90), 4 if fixed else 12, lag=1),
    "shorter-checkpoints": lambda fixed: steps(loading(10), 4, save_ms=50 if fixed else 200),
    "no-recompiling": lambda fixed: with_a_metric(recompiles=not fixed),
}


def record(job: Iterator[None]) -> bytes:
    for _ in range(WARM_UP):
        next(job)
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level, options.enable_hlo_proto = 0, True
    with tempfile.TemporaryDirectory() as scratch:
        with jax.profiler.trace(scratch, profiler_options=options):
            for _ in range(STEPS):
                next(job)
        return next(Path(scratch).rglob("*.xplane.pb")).read_bytes()


if __name__ == "__main__":
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")  # No paths in the HLO.
    for name in sys.argv[3:] or JOBS:
        profile = record(JOBS[name](sys.argv[2] == "after"))
        (folder := Path(sys.argv[1], f"jax-{name}", sys.argv[2])).mkdir(parents=True, exist_ok=True)
        (folder / "host.xplane.pb.gz").write_bytes(gzip.compress(profile, mtime=0))
        jax.clear_caches()
