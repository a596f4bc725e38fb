"""Saves a small model without its weights, and a profile of it at batch size 64, grappler off.

python scripts/record_model.py FOLDER [mlp|convnet|attention|rnn]
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import tensorflow as tf

BATCH = 64
MODULE = tf.Module()
MODULE.weights = {}


def weights(*shape: int) -> tf.Tensor:
    with tf.init_scope():
        key = str(shape)
        if key not in MODULE.weights:
            MODULE.weights[key] = tf.Variable(tf.random.uniform(shape, -0.1, 0.1))
    return MODULE.weights[key]


def mlp(x: tf.Tensor) -> tf.Tensor:
    for width in (256, 512, 64):
        x = tf.nn.elu(tf.nn.bias_add(x @ weights(x.shape[1], width), weights(width)))
    return tf.reduce_mean(tf.nn.log_softmax(tf.tanh(x)))


def convnet(x: tf.Tensor) -> tf.Tensor:
    x = tf.reshape(x, [-1, 16, 16, 4])
    for depth in (16, 32):
        x = tf.nn.conv2d(x, weights(3, 3, x.shape[3], depth), 1, "SAME")
        x = tf.nn.relu(tf.compat.v1.nn.fused_batch_norm(x, weights(depth), weights(depth))[0])
    return tf.reduce_mean(tf.nn.max_pool2d(x, 2, 2, "VALID"))


def attention(x: tf.Tensor) -> tf.Tensor:
    x = tf.reshape(x, [-1, 32, 32])
    q, k, v = (tf.einsum("...i,ij->...j", x + n, weights(32, 64)) for n in range(3))
    scores = tf.nn.softmax(tf.matmul(q, k, transpose_b=True))
    return tf.reduce_mean(tf.nn.gelu(scores @ v, approximate=True))


def rnn(x: tf.Tensor) -> tf.Tensor:
    mix, state = weights(256, 256), x[:, :256]
    for _ in tf.range(40):
        state = tf.tanh(state @ mix) + tf.sigmoid(state)
    return tf.reduce_mean(state)


def main(folder: str, network: str = "mlp") -> None:
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    # One op at a time on one thread, as the estimate has it.
    tf.config.threading.set_inter_op_parallelism_threads(1)
    tf.config.threading.set_intra_op_parallelism_threads(1)
    MODULE.run = tf.function(
        globals()[network], input_signature=[tf.TensorSpec([None, 1024], name="x")]
    )
    x = tf.random.normal([BATCH, 1024])
    for _ in range(3):
        MODULE.run(x)
    (target := Path(folder).absolute()).mkdir(parents=True, exist_ok=True)
    # A profile records its own folder, so that is a relative one.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        tf.saved_model.save(MODULE, scratch)
        shutil.copy(f"{scratch}/saved_model.pb", target)
        with tf.profiler.experimental.Profile("logs"):
            for step in range(10):
                with tf.profiler.experimental.Trace("run", step_num=step, _r=1):
                    MODULE.run(x).numpy()
        # Under a name that `xfleet run` passes over.
        shutil.copy(next(Path(scratch).rglob("*.xplane.pb")), target / "profile.pb")


if __name__ == "__main__":
    main(*sys.argv[1:])
