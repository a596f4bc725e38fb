"""What is fed to a model, and what is fetched from it."""

import pytest

from tests.support.graphs import graph, node, placeholder
from tests.support.tensorflow import tensorflow
from xfleet import BadInputError
from xfleet.graph import entries_of, read_model
from xfleet.protos.graph_pb2 import SavedModel

CHAIN = graph(placeholder("x"), node("a", "Exp", "x"), node("b", "Neg", "a"), node("c", "Sin", "b"))


def data_of(graph_cases, case):
    return (graph_cases / case / "model/saved_model.pb").read_bytes()


def ops_of(model, **choices):
    ((function, *_),) = entries_of(model, **choices)
    return [each.op for each in function.node_def]


def test_tags_choose_among_the_graphs(graph_cases):
    data = data_of(graph_cases, "two-tag-sets")
    assert (ops_of(read_model(data)), read_model(data).warnings) == (["Tanh"], [])
    assert ops_of(read_model(data, ["tpu", "serve"])) == ["Sin"]
    with pytest.raises(BadInputError, match=r"\{gpu\}; it has: \{serve\} \{serve,tpu\} \{train\}"):
        read_model(data, ["gpu"])

    without_plain_serving = SavedModel.FromString(data)
    del without_plain_serving.meta_graphs[2]
    (warning,) = read_model(without_plain_serving.SerializeToString()).warnings
    assert "using {serve,tpu}." in warning


def test_a_sparse_output_is_its_three_tensors(graph_cases):
    ((function, *_),) = entries_of(read_model(data_of(graph_cases, "sparse-signature")))
    assert len(function.signature.output_arg) == 1 + 3


def test_nothing_before_a_fed_tensor_is_an_argument(graph_cases):
    ((function, *_),) = entries_of(read_model(data_of(graph_cases, "fed-intermediate")))
    assert [arg.name for arg in function.signature.input_arg] == ["x_arg"]


def test_feeds_and_fetches():
    model = read_model(CHAIN)
    assert ops_of(model, feeds=["a:0"]) == ["Neg", "Sin"]
    assert ops_of(model, fetches=["b"]) == ["Exp", "Neg"]
    with pytest.raises(BadInputError, match="a has no output 1 to feed"):
        ops_of(model, feeds=["a:1"])
    with pytest.raises(BadInputError, match="no node z to fetch"):
        ops_of(model, fetches=["z"])


def test_a_wrong_function_lists_the_right_ones(graph_cases):
    model = read_model(data_of(graph_cases, "depth-maxpool"))
    with pytest.raises(BadInputError, match=r"signatures: serving_default\. .*wrapper_depth_20"):
        entries_of(model, ["predict"])


@pytest.mark.parametrize("use_resource", [False, True])
def test_savers_initialisers_and_the_insides_of_control_flow_are_not_results(use_resource):
    tf = tensorflow()
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as built:
            x, w = v1.placeholder(tf.float32, []), v1.Variable(2.0, use_resource=use_resource)
            v1.Variable(3.0, use_resource=use_resource).assign(v1.placeholder(tf.float32, []))
            words = tf.lookup.KeyValueTensorInitializer(["a"], [1])
            v1.lookup.StaticHashTable(words, 0)
            y = tf.cond(x > 0, lambda: x * w, lambda: -x)
            tf.identity(tf.while_loop(lambda z: z < 9, lambda z: [z + 1, z * 2][0], [y]), "y")
            v1.global_variables_initializer(), v1.tables_initializer(), v1.train.Saver()
            v1.report_uninitialized_variables().mark_used()
    finally:
        v1.enable_control_flow_v2()
    (entry,) = entries_of(read_model(built.as_graph_def().SerializeToString()))
    computed = [edge.node for edge in entry.seam.results if "Const" not in edge.node]
    assert (computed, entry.seam.effects) == (["y"], [])
