"""Records a real JAX job on one host, once healthy and once with each planted fault.

python scripts/record_slow_steps.py FOLDER [FAULT...]
"""

import gzip
import pickle
import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.profiler import StepTraceAnnotation, TraceAnnotation

FAULTS = {
    "healthy": "nothing is wrong",
    "input": "each batch takes long to load",
    "python": "the same, in a function with no annotation; Python's calls are traced",
    "recompile": "one batch is shorter, so the step is compiled again",
    "checkpoint": "two steps are followed by a checkpoint",
    "layer": "the MLP of layer 2 is sixteen times as wide as the others",
}
LAYERS, TOKENS, WIDTH, STEPS = 4, 256, 128, 10

Layer = dict[str, jax.Array]


def attend(layer: Layer, x: jax.Array) -> jax.Array:
    return jax.nn.softmax((x @ layer["query"]) @ x.T / WIDTH) @ x


def transform(layer: Layer, x: jax.Array) -> jax.Array:
    return jnp.tanh(x @ layer["up"]) @ layer["down"]


def loss(layers: list[Layer], x: jax.Array) -> jax.Array:
    for number, layer in enumerate(layers):
        with jax.named_scope(f"layer{number}"):
            with jax.named_scope("attn"):
                x += attend(layer, x)
            with jax.named_scope("mlp"):
                x += transform(layer, x)
    return jnp.mean(x**2)


@jax.jit
def train_step(layers: list[Layer], batch: jax.Array) -> list[Layer]:
    updated: list[Layer] = jax.tree.map(
        lambda weight, gradient: weight - 1e-3 * gradient, layers, jax.grad(loss)(layers, batch)
    )
    return updated


def next_batch(tokens: int, seconds: float) -> np.ndarray:
    time.sleep(seconds)
    return np.full((tokens, WIDTH), 0.1, np.float32)


def step(layers: list[Layer], number: int, fault: str) -> list[Layer]:
    tokens = TOKENS // 2 if (fault, number) == ("recompile", 6) else TOKENS
    with StepTraceAnnotation("train", step_num=number):
        if fault == "python":
            batch = next_batch(tokens, 0.06)
        else:
            with TraceAnnotation("load_batch"):
                batch = next_batch(tokens, 0.06 if fault == "input" else 0)
        layers = jax.block_until_ready(train_step(layers, batch))
    if fault == "checkpoint" and number in (3, 7):
        with TraceAnnotation("save_checkpoint"):
            pickle.dumps(jax.device_get(layers))
            time.sleep(0.3)
    return layers


def record(fault: str) -> bytes:
    random = np.random.default_rng(0)
    layers = []
    for number in range(LAYERS):
        inner = WIDTH * (32 if (fault, number) == ("layer", 2) else 2)
        shapes = {"query": (WIDTH, WIDTH), "up": (WIDTH, inner), "down": (inner, WIDTH)}
        layers.append({k: jnp.asarray(random.normal(0, 0.02, s), "f4") for k, s in shapes.items()})
    jax.clear_caches()
    for _ in range(3):
        layers = step(layers, 0, fault)
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = int(fault == "python")
    with tempfile.TemporaryDirectory() as scratch:
        with jax.profiler.trace(scratch, profiler_options=options):
            for number in range(STEPS):
                layers = step(layers, number, fault)
        return next(Path(scratch).rglob("*.xplane.pb")).read_bytes()


if __name__ == "__main__":
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")  # No paths in the HLO.
    for fault in sys.argv[2:] or FAULTS:
        (folder := Path(sys.argv[1], fault)).mkdir(parents=True, exist_ok=True)
        (folder / "host.xplane.pb.gz").write_bytes(gzip.compress(record(fault), mtime=0))
