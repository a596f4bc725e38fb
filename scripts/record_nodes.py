"""Has TensorFlow write the NodeDef records of a few training steps.

python scripts/record_nodes.py FOLDER
"""

import os
import sys


def main(folder: str) -> None:
    os.makedirs(folder, exist_ok=True)
    os.environ["TF_NODE_FILE_WRITER_DIRECTORY"] = folder
    import tensorflow as tf

    kernel = tf.Variable(tf.random.normal([3, 3, 1, 4], seed=0))
    dense = tf.Variable(tf.random.normal([64, 10], seed=1))

    @tf.function
    def step(images: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            features = tf.nn.max_pool2d(
                tf.nn.relu(tf.nn.conv2d(images, kernel, 1, "SAME")), 2, 2, "VALID"
            )
            logits = tf.reshape(features, [-1, 64]) @ dense
            loss = -tf.reduce_mean(tf.nn.log_softmax(logits)[:, 0])
        for weights, gradient in zip(
            [kernel, dense], tape.gradient(loss, [kernel, dense]), strict=True
        ):
            weights.assign_sub(0.1 * gradient)
        return loss

    for batch in (4, 8):
        step(tf.random.normal([batch, 8, 8, 1], seed=2))


if __name__ == "__main__":
    main(sys.argv[1])
