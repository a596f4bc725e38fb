"""Saves `samples/classifier`: a text model that is small enough to keep with its variables.

python scripts/record_classifier.py FOLDER
"""

import sys

import tensorflow as tf

WORDS = "fast slow stuck idle busy steady".split()


class Classifier(tf.Module):
    def __init__(self) -> None:
        ids = tf.lookup.KeyValueTensorInitializer(WORDS, list(range(1, len(WORDS) + 1)))
        self.table = tf.lookup.StaticHashTable(ids, 0)
        self.embedding = tf.Variable(tf.random.normal([len(WORDS) + 1, 8]))
        self.weights = tf.Variable(tf.random.normal([8, 2]))

    @tf.function(input_signature=[tf.TensorSpec([None, 4], tf.string, "words")])
    def classify(self, words: tf.Tensor) -> dict[str, tf.Tensor]:
        mean = tf.reduce_mean(tf.gather(self.embedding, self.table.lookup(words)), 1)
        return {"scores": tf.nn.softmax(mean @ self.weights)}


if __name__ == "__main__":
    tf.random.set_seed(0)
    classifier = Classifier()
    tf.saved_model.save(classifier, sys.argv[1], classifier.classify)
