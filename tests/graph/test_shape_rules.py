"""The shape rules against TensorFlow's own inference, on seeded random inputs and attrs."""

import numpy as np
import pytest

from tests.support.guesses import Guesses
from tests.support.tensorflow import call, tensorflow
from xfleet.graph import Node, Tensor, infer_node, read_model, transform_model
from xfleet.graph._library import Library
from xfleet.graph._shape_rules import BROADCASTING, RULES, SAME_SHAPE
from xfleet.protos.node_pb2 import NodeDef

LIBRARY = Library()
MOST_TRIES = 200
PLAIN = {*SAME_SHAPE.split(), *BROADCASTING.split()}
# Only grappler makes the first kind, and the attrs of the second do not fit by chance.
OPS = [op for op in sorted(RULES) if not op.startswith(("_", "ParseExample"))]


def blurred(tensor, chance):
    """With less known of it."""
    if tensor.value is not None and chance.random() < 0.7:
        return tensor
    shape = tuple(-1 if chance.random() < 0.3 else size for size in tensor.held or tensor.shape)
    shape = None if chance.random() < 0.1 else shape
    return tensor._replace(held=shape) if tensor.held else Tensor(tensor.dtype, shape)


def contradictions(op):
    """How many nodes TensorFlow took, and the cases in which we say what it denies."""
    guesses, found = Guesses(op), []
    made = filter(None, (guesses.node() for _ in range(MOST_TRIES)))
    nodes = [node for _, node in zip(range(3 if op in PLAIN else 25), made, strict=False)]
    for theirs, inputs in nodes:
        attrs = NodeDef.FromString(theirs.node_def.SerializeToString()).attr
        node = Node("n", op, attrs={**LIBRARY.defaults(op), **attrs})
        for given in [inputs, *([blurred(t, guesses.chance) for t in inputs] for _ in range(3))]:
            ours = [each.shape for each in infer_node(node, given, LIBRARY)]
            right = [output.shape for output in theirs.outputs]
            if not all(map(agree, ours, right)):
                found.append((ours, right, given, str(theirs.node_def.attr)))
    return len(nodes), found


def agree(ours, theirs):
    sizes = ours and [None if size == -1 else size for size in ours]
    return min(ours or [0]) >= -1 and theirs.is_compatible_with(sizes)


@pytest.mark.slow
def test_no_rule_says_what_tensorflow_denies():
    outcomes = {op: contradictions(op) for op in OPS}
    assert [op for op, (tried, _) in outcomes.items() if not tried] == []
    assert {op: found[0] for op, (_, found) in outcomes.items() if found} == {}


def test_pooling_over_the_channels_is_not_folded_into_a_wrong_mean(graph_cases):
    path = graph_cases / "depth-maxpool/model/saved_model.pb"
    result = transform_model(read_model(path.read_bytes()))
    (name,) = result.nodes_by_stage
    (mean,), _ = call(result.library, name, [tensorflow().constant([[[[1.0, 2, 3, 4, 5, 6]]]])])
    assert float(np.ravel(mean)[0]) == 4.5
