"""Records a long JAX profile: training steps of a small transformer on the CPU.

python scripts/record_transformer.py FILE [STEPS]
"""

import shutil
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp

WIDTH, HEADS, LAYERS = 32, 4, 4
Layer = dict[str, jax.Array]


def normalize(x: jax.Array) -> jax.Array:
    return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def loss(layers: list[Layer], tokens: jax.Array) -> jax.Array:
    x = tokens
    for layer in layers:
        q, k, v = ((normalize(x) @ layer[n]).reshape(*x.shape[:2], HEADS, -1) for n in "qkv")
        weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k))
        x += jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape) @ layer["o"]
        x += jax.nn.gelu(normalize(x) @ layer["u"]) @ layer["d"]
    return jnp.mean((x - jnp.roll(tokens, 1, axis=1)) ** 2)


@jax.jit
def train_step(layers: list[Layer], tokens: jax.Array) -> list[Layer]:
    return jax.tree.map(lambda w, g: w - 0.01 * g, layers, jax.grad(loss)(layers, tokens))


def main(target: str, steps: str = "900") -> None:
    keys = iter(jax.random.split(jax.random.key(0), 100))
    layers = [
        {name: jax.random.normal(next(keys), (WIDTH, WIDTH)) / WIDTH for name in "qkvoud"}
        for _ in range(LAYERS)
    ]
    tokens = jax.random.normal(next(keys), (4, 16, WIDTH))
    layers = train_step(layers, tokens)
    with tempfile.TemporaryDirectory() as logdir:
        with jax.profiler.trace(logdir):
            for step in range(int(steps)):
                with jax.profiler.StepTraceAnnotation("train", step_num=step):
                    layers = jax.block_until_ready(train_step(layers, tokens))
        shutil.copy(next(Path(logdir).rglob("*.xplane.pb")), target)


if __name__ == "__main__":
    main(*sys.argv[1:])
