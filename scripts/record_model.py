"""Saves a small model, and a profile of it running at a batch size of 64 with grappler off.

python scripts/record_model.py FOLDER [mlp|convnet|attention|rnn]
"""

import shutil
import sys
import tempfile
from pathlib import Path

import tensorflow as tf

BATCH = 64


def weights(*shape: int) -> tf.Tensor:
    """Made in the graph, so that the saved model is small."""
    return tf.random.stateless_uniform(shape, [1, 2], -0.1, 0.1)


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
    module = tf.Module()
    module.run = tf.function(
        globals()[network], input_signature=[tf.TensorSpec([None, 1024], name="x")]
    )
    x = tf.random.normal([BATCH, 1024])
    for _ in range(3):
        module.run(x)
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        tf.saved_model.save(module, scratch)
        shutil.copy(f"{scratch}/saved_model.pb", folder)
        with tf.profiler.experimental.Profile(scratch):
            for step in range(10):
                with tf.profiler.experimental.Trace("run", step_num=step, _r=1):
                    module.run(x).numpy()
        # Under a name that `xfleet run` passes over.
        shutil.copy(next(Path(scratch).rglob("*.xplane.pb")), f"{folder}/profile.pb")


if __name__ == "__main__":
    main(*sys.argv[1:])
