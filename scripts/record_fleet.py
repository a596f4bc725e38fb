"""Records a real data-parallel JAX job: one process a host, joined by gloo collectives.

    python scripts/record_fleet.py LOGDIR RUN [--fault FAULT] [--culprit N]

JAX's coordinator listens on every interface, so the job runs in a network namespace of its own.
That takes Linux, `unshare` and `ip`.
"""

import argparse
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

FAULTS = {
    "none": "a healthy job",
    "input": "one host takes longer to load each batch",
    "compute": "one host runs an extra computation in each step",
    "between": "one host writes metrics between the steps",
    "sometimes": "one host stalls in every fourth step",
    "uneven": "in each step another host runs an extra computation",
    "checkpoint": "one host saves a checkpoint after every tenth step",
    "stage": "a pipeline of two stages, of which the second is longer",
    "stage-host": "a pipeline of two equal stages, in which one host is slow",
    "regression": "every host's model gains a costly op",
}


def train(options: argparse.Namespace) -> None:
    import jax
    import jax.numpy as jnp
    import numpy as np
    from jax.profiler import StepTraceAnnotation, TraceAnnotation
    from jax.sharding import NamedSharding, PartitionSpec

    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.config.update("jax_traceback_in_locations_limit", 0)  # Keeps paths out of the HLO.
    jax.distributed.initialize("127.0.0.1:7800", options.hosts, options.rank)
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ["data"])
    fault = options.fault if options.rank == options.culprit else "none"

    def loss(weights: list[jax.Array], batch: jax.Array) -> jax.Array:
        hidden = jnp.tanh(batch @ weights[0])
        if options.fault == "regression":
            ranked = jnp.sort(jnp.tile(jax.lax.stop_gradient(hidden), (1, 12)), axis=1)
            hidden = hidden - ranked[:, :1]
        return jnp.mean((hidden @ weights[1] - batch) ** 2)

    @jax.jit
    def train_step(weights: list[jax.Array], batch: jax.Array) -> list[jax.Array]:
        gradients = jax.grad(loss)(weights, batch)
        return [w - 0.01 * g for w, g in zip(weights, gradients, strict=True)]

    if options.fault.startswith("stage"):
        train_step = pipeline(options)

    @jax.jit
    def augment(pixels: jax.Array) -> jax.Array:
        return jnp.sort(pixels)

    random = np.random.default_rng(0)
    rows = random.normal(size=(64, 64)).astype(np.float32)
    pixels = random.normal(size=80_000).astype(np.float32)
    everywhere = NamedSharding(mesh, PartitionSpec())
    by_row = NamedSharding(mesh, PartitionSpec("data"))
    weights = [jax.make_array_from_process_local_data(everywhere, rows / 8) for _ in range(2)]

    def step(number: int) -> None:
        nonlocal weights
        with StepTraceAnnotation("train", step_num=number):
            with TraceAnnotation("load_batch"):
                time.sleep((options.load_ms + (25 if fault == "input" else 0)) / 1000)
                batch = jax.make_array_from_process_local_data(by_row, rows)
            is_unlucky = np.random.default_rng(number).integers(options.hosts) == options.rank
            if fault == "compute" or (options.fault == "uneven" and is_unlucky):
                augment(pixels).block_until_ready()
            if fault == "sometimes" and number % 4 == 0:
                with TraceAnnotation("collect_garbage"):
                    time.sleep(0.040)
            weights = jax.block_until_ready(train_step(weights, batch))
        if fault == "between":
            with TraceAnnotation("write_metrics"):
                time.sleep(0.020)
        if fault == "checkpoint" and number % 10 == 3:
            with TraceAnnotation("save_checkpoint"):
                time.sleep(0.300)

    for number in range(96, 100):
        step(number)
    settings = jax.profiler.ProfileOptions()
    settings.python_tracer_level = 0
    with jax.profiler.trace(f"worker-{options.rank}", profiler_options=settings):
        for number in range(100, 100 + options.steps):
            step(number)


def pipeline(options: argparse.Namespace) -> Callable[..., Any]:
    """A step of two stages, each with half of the hosts. Their layers sleep, to spare the cores."""
    import jax
    import numpy as np
    from jax.sharding import PartitionSpec

    mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, -1), ["stage", "replica"])
    is_slow = options.rank == options.culprit
    if options.fault == "stage":
        is_slow = 2 * options.rank >= options.hosts

    def layer(hidden: np.ndarray) -> np.ndarray:
        time.sleep(0.020 if is_slow else 0.012)
        return hidden

    def stage(batch: jax.Array) -> jax.Array:
        for _ in range(3):
            batch = jax.pure_callback(layer, batch, batch)
            batch = jax.lax.ppermute(batch, "stage", [(0, 1), (1, 0)])
        return jax.lax.pmean(batch, "replica")

    by_row = PartitionSpec(("stage", "replica"))
    run = jax.shard_map(stage, mesh=mesh, in_specs=by_row, out_specs=by_row, check_vma=False)

    @jax.jit
    def train_step(batch: jax.Array) -> jax.Array:
        return run(batch)

    sharding = jax.sharding.NamedSharding(mesh, by_row)
    batch = jax.make_array_from_process_local_data(sharding, np.ones((64, 64), np.float32))
    return lambda *_: train_step(batch)


def launch(options: argparse.Namespace) -> None:
    """Runs inside the namespace, whose host name is ours to set."""
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    socket.sethostname("localhost")
    target = options.logdir / "plugins" / "profile" / options.run
    target.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, os.path.abspath(__file__), *sys.argv[1:]]
        ranks = range(options.hosts)
        workers = [subprocess.Popen([*command, f"--rank={rank}"], cwd=scratch) for rank in ranks]
        if any([worker.wait() for worker in workers]):  # noqa: C419 (waits for them all)
            sys.exit("a worker failed")
        for rank in ranks:
            (profile,) = Path(scratch, f"worker-{rank}").rglob("*.xplane.pb")
            shutil.copy(profile, target / f"worker-{rank}.xplane.pb")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logdir", type=Path)
    parser.add_argument("run")
    parser.add_argument("--fault", choices=FAULTS, default="none", help=str(FAULTS))
    parser.add_argument("--culprit", type=int, default=1)
    parser.add_argument("--hosts", type=int, default=4)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--load_ms", type=float, default=30, help="on a healthy host")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--rank", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank is not None:
        train(options)
    elif options.isolated:
        launch(options)
    else:
        isolate = ["unshare", "--map-root-user", "--net", "--uts"]
        os.execvp("unshare", [*isolate, sys.executable, *sys.argv, "--isolated"])


if __name__ == "__main__":
    main()
