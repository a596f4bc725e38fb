"""Folding must give what TensorFlow's kernel gives, or leave the op alone."""

import numpy as np
import pytest

from tests.support.tensorflow import tensorflow
from xfleet.graph import import_graph, in_order, infer_node, inputs_of, library_of, read_model

TABLE = np.arange(12, dtype=np.int32).reshape(2, 6)
HALVES = np.float32([-2.5, -0.7, 0.5, 1.5, 128.9, 3e6])
FOLDED = [
    ("SplitV", {"value": TABLE, "size_splits": [1, -1, 0], "axis": -1, "num_split": 3}),
    ("Split", {"value": TABLE, "axis": 1, "num_split": 3}),
    ("ReverseV2", {"tensor": TABLE, "axis": [-1]}),
    ("Select", {"condition": TABLE > 4, "x": TABLE, "y": -TABLE}),
    ("Round", {"x": HALVES}),
    ("Cast", {"x": HALVES, "DstT": "int32"}),
    ("Cast", {"x": HALVES, "DstT": "bool"}),
]
LEFT_ALONE = [
    ("Select", {"condition": [True, False], "x": TABLE[:, :2], "y": -TABLE[:, :2]}),
    ("Cast", {"x": HALVES, "DstT": "uint8"}),
    ("Cast", {"x": np.float32([2**31]), "DstT": "int32"}),
    ("Cast", {"x": np.float32([np.nan]), "DstT": "int64"}),
]


def folded(op, arguments):
    tf = tensorflow()
    with tf.Graph().as_default() as built:
        getattr(tf.raw_ops, op)(**arguments, name="y")
    graph_def = built.as_graph_def()
    model = read_model(graph_def.SerializeToString())
    graph, known = import_graph(model._meta.graph_def.node, library_of(model)), {}
    for node in in_order(graph):
        known[node.name] = infer_node(node, inputs_of(node, known), library_of(model))
    return [tensor.value for tensor in known["y"]]


@pytest.mark.parametrize(("op", "arguments"), FOLDED)
def test_a_folded_value_is_the_kernels(op, arguments):
    tf = tensorflow()
    expected = tf.nest.flatten(getattr(tf.raw_ops, op)(**arguments))
    for ours, theirs in zip(folded(op, arguments), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs.numpy(), strict=True)


@pytest.mark.parametrize(("op", "arguments"), LEFT_ALONE)
def test_what_numpy_would_get_wrong_is_not_folded(op, arguments):
    assert folded(op, arguments) == [None]
