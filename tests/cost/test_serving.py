"""A model that parses examples and looks words up, as served models do."""

import pytest

from tests.support.tensorflow import tensorflow
from xfleet._errors import BadInputError
from xfleet.cost import EstimateOptions, estimate_model
from xfleet.graph import Device, TransformOptions, read_model, transform_model
from xfleet.protos.graph_pb2 import FunctionDefLibrary


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    tf = tensorflow()
    module = tf.Module()
    words = tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2])
    module.table = tf.lookup.StaticHashTable(words, 0)
    features = {
        "words": tf.io.FixedLenFeature([4], tf.string),
        "tags": tf.io.VarLenFeature(tf.string),
    }

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def serve(examples):
        ids = module.table.lookup(tf.io.parse_example(examples, features)["words"])
        return tf.cast(ids, tf.float32) @ tf.ones([4, 3])

    tf.saved_model.save(module, folder := tmp_path_factory.mktemp("served"), serve)
    return read_model((folder / "saved_model.pb").read_bytes())


def test_the_batch_size_flows_through_parsing(model):
    nodes = estimate_model(model, EstimateOptions(batch_size=16)).nodes
    assert [node.operations for node in nodes if node.op == "MatMul"] == [2 * 16 * 4 * 3]


def test_its_table_stays_on_the_cpu_unless_it_is_said_to_be_elsewhere(model):
    options = {"devices": [Device("CPU:0"), Device("GPU:0")], "device": "GPU:0"}
    library = transform_model(model, TransformOptions(**options)).library
    placed = {
        n.op: n.device[-5:] for n in FunctionDefLibrary.FromString(library).function[0].node_def
    }
    assert (placed["LookupTableFindV2"], placed["MatMul"]) == ("CPU:0", "GPU:0")
    with pytest.raises(BadInputError, match="no kernel for this LookupTableFindV2"):
        transform_model(model, TransformOptions(**options, input_devices=["GPU:0"]))
