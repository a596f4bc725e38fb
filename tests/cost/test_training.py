"""Training steps whose batch size is left open."""

from collections import Counter

import pytest

from tests.support.tensorflow import tensorflow
from xfleet.cost import EstimateOptions, estimate_model
from xfleet.graph import read_model


def products(graph_def):
    """How often each size of product runs, with a batch of 3."""
    model = read_model(graph_def.SerializeToString())
    nodes = estimate_model(model, EstimateOptions(batch_size=3)).nodes
    assert [(node.name, node.doubt) for node in nodes if node.doubt] == []
    found = Counter()
    for node in nodes:
        if node.op == "MatMul":
            found[node.operations] += node.executions
    return found


@pytest.mark.parametrize("form", ["functional", "lowered", "tensorflow 1"])
def test_the_gradient_of_a_loop_runs_as_often_as_the_loop(form):
    tf = tensorflow()

    def step(x, w):
        turns = tf.transpose(x, [1, 0, 2])
        states = tf.scan(lambda h, y: tf.tanh(h @ w + y), turns, tf.zeros_like(turns[0]))
        both = tf.concat([states, turns], 2)
        return tf.gradients(tf.reduce_sum(tf.transpose(both, [1, 0, 2]) ** 2), [x, w])

    specs = tf.TensorSpec([None, 7, 5]), tf.TensorSpec([5, 5])
    if form == "tensorflow 1":
        tf.compat.v1.disable_control_flow_v2()
        try:
            with tf.Graph().as_default() as graph:
                step(*(tf.compat.v1.placeholder(each.dtype, each.shape) for each in specs))
        finally:
            tf.compat.v1.enable_control_flow_v2()
    else:
        traced = tf.function(step, autograph=False).get_concrete_function(*specs)
        if form == "lowered":
            from tensorflow.python.framework import convert_to_constants

            traced = convert_to_constants.convert_variables_to_constants_v2(traced)
        graph = traced.graph

    assert products(graph.as_graph_def()) == {2 * 3 * 5 * 5: 3 * 7}


def test_the_gradient_of_a_branch():
    tf = tensorflow()

    def step(x, w):
        y = tf.cond(x[0, 0] > 0, lambda: tf.tanh(x @ w) * x, lambda: -x)
        return tf.gradients(tf.reduce_sum(y), [x, w])

    specs = tf.TensorSpec([None, 5]), tf.TensorSpec([5, 5])
    traced = tf.function(step, autograph=False).get_concrete_function(*specs)
    assert products(traced.graph.as_graph_def()) == {2 * 3 * 5 * 5: 3}
