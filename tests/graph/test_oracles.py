"""Transformed functions against real TensorFlow."""

import json
import random
import re
from collections import Counter

import numpy as np
import pytest

from tests.support.tensorflow import assert_same_behaviour, call, library_of, tensorflow
from xfleet.graph import Device, TransformOptions, read_model, transform_model
from xfleet.graph._exporting import export_graph
from xfleet.graph._importing import import_function
from xfleet.graph._tensors import shape_from
from xfleet.protos.graph_pb2 import FunctionDefLibrary, GraphDef
from xfleet.protos.tensor_pb2 import DT_RESOURCE

MODELS = ["mlp", "convnet", "lstm", "cond_nested", "two_devices"]
TWO_CPUS = [Device("CPU:0"), Device("CPU:1")]


def sample(shared, name):
    folder = shared / "models" / name
    about = json.loads((folder / "transform.json").read_text())
    options = TransformOptions(devices=TWO_CPUS, input_devices=about["input_devices"])
    return (folder / "library.pb").read_bytes(), about, options


def arguments_for(model, name, devices=None, variables=()):
    """Seeded, from the shapes that the function records, else from the model's variables."""
    tf, random = tensorflow(), np.random.default_rng(0)
    graph = import_function(model._library.function(name), model._library)
    arguments = []
    for index, arg in enumerate(graph.nodes[each] for each in graph.args):
        signature = model._library.function(name).signature.input_arg[index]
        if (dtype := arg.attr("T").type) == DT_RESOURCE:
            held = signature.handle_data[0] if signature.handle_data else None
            dtype, shape = (held.dtype, held.shape) if held else variables[index]
        else:
            shape = arg.attr("_output_shapes").list.shape[0]
        sizes = [2 if size < 0 else size for size in shape_from(shape)]
        with tf.device(devices[index] if devices else "CPU:0"):
            if dtype == tf.string.as_datatype_enum:
                feature = {"float_list": {"value": [3.0]}}
                example = tf.train.Example(features={"feature": {"x": feature, "x2": feature}})
                value = tf.fill(sizes, example.SerializeToString())
            else:
                value = tf.cast(random.uniform(0, 0.2, sizes), tf.as_dtype(dtype))
            arguments.append(tf.Variable(value) if arg.attr("T").type == DT_RESOURCE else value)
    return arguments


@pytest.mark.parametrize("name", MODELS)
def test_the_placed_graph_is_tensorflows(shared, name):
    def described(graph):
        def plain(text):
            return re.sub(r"/_\d+", "", text)

        return Counter(
            (
                (plain(node.name), node.op, node.device),
                tuple(plain(name) for name in node.input if name[0] != "^"),
                tuple(sorted(plain(name) for name in node.input if name[0] == "^")),
            )
            for node in graph.node
        )

    library, _, options = sample(shared, name)
    stages = {}
    transform_model(
        read_model(library), options, observe=lambda _, s, g: stages.update({s: export_graph(g)})
    )
    expected = GraphDef.FromString((shared / "models" / name / "placed.graph.pb").read_bytes())
    assert described(stages["placed"]) == described(expected)


@pytest.mark.parametrize("name", MODELS)
def test_the_samples_behave_the_same_and_are_as_small_as_grappler_makes_them(shared, name):
    library, about, options = sample(shared, name)
    result = transform_model(model := read_model(library), options)

    placed = GraphDef.FromString((shared / "models" / name / "placed.graph.pb").read_bytes())
    variables = {
        node.attr["index"].i: (
            node.attr["_handle_dtypes"].list.type[0],
            node.attr["_handle_shapes"].list.shape[0],
        )
        for node in placed.node
        if node.op == "_Arg" and "_handle_shapes" in node.attr
    }

    def arguments():
        return arguments_for(model, about["entry"], about["input_devices"], variables)

    assert result.warnings == []
    assert_same_behaviour(library, result.library, about["entry"], arguments)
    _, grappled = call(library, about["entry"], arguments(), fusion=False)
    ours = result.nodes_by_stage[about["entry"]]["optimized"]
    print(name, result.nodes_by_stage[about["entry"]]["placed"], ours, len(grappled.node))
    assert ours <= 1.15 * len(grappled.node)


@pytest.mark.parametrize(
    "path",
    [
        "graphs/tf2-gru-while",
        "graphs/tf2-half-plus-two",
        *(f"models/{m}/saved_model" for m in MODELS[:4]),
    ],
)
def test_the_signatures_of_saved_models_behave_the_same(shared, path):
    model = read_model((shared / path / "saved_model.pb").read_bytes())
    result = transform_model(model)
    original = FunctionDefLibrary(function=model._library.functions.values()).SerializeToString()
    nodes = {node.name: node for node in model._meta.graph_def.node}
    assert result.warnings == []
    for name in result.nodes_by_stage:
        site = next(n for n in nodes.values() if "f" in n.attr and n.attr["f"].func.name == name)
        handles = (nodes[source].attr for source in site.input)
        variables = [(attrs["dtype"].type, attrs["shape"].shape) for attrs in handles]
        assert_same_behaviour(
            original,
            result.library,
            name,
            lambda n=name, v=variables: arguments_for(model, n, None, v),
        )


def test_a_graph_with_lowered_control_flow_behaves_the_same():
    tf = tensorflow()
    tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x = tf.compat.v1.placeholder(tf.float32, [2], "x")
            y = tf.cond(
                x[0] > 0, lambda: tf.identity(x * 1) + (tf.constant(2.0) + 3), lambda: tf.ones(2)
            )
            tf.identity(
                tf.while_loop(
                    lambda i, _: i < 3, lambda i, y: (i + 1, y * (1.0 + tf.ones([]))), (0, y)
                )[1],
                "y",
            )
    finally:
        tf.compat.v1.enable_control_flow_v2()
    meta = tf.compat.v1.MetaGraphDef(graph_def=graph.as_graph_def())
    meta.collection_def["train_op"].node_list.value.append("y")

    result = transform_model(read_model(meta.SerializeToString()))

    assert result.nodes_by_stage["main"]["optimized"] < result.nodes_by_stage["main"]["placed"]
    assert call(result.library, "main", [tf.constant([1.0, 2.0])])[0][0].tolist() == [48, 56]
    assert call(result.library, "main", [tf.constant([-1.0, 2.0])])[0][0].tolist() == [8, 8]


def test_folding_respects_lowered_branches_and_growing_loops():
    tf = tensorflow()
    tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x, outer = tf.compat.v1.placeholder(tf.float32, [], "x"), tf.constant([2.0])
            y = tf.cond(x > 0, lambda: -outer, lambda: tf.square(outer))
            tf.while_loop(
                lambda y: tf.size(y) < 3,
                lambda y: [tf.concat([y, y], 0)],
                [y],
                [tf.TensorShape([None])],
            )
    finally:
        tf.compat.v1.enable_control_flow_v2()

    library = transform_model(read_model(graph.as_graph_def().SerializeToString())).library

    for given, expected in ((1.0, [-2] * 4), (-1.0, [4] * 4)):
        outputs, _ = call(library, "main", [tf.constant(given)])
        assert outputs[-1].tolist() == expected


def test_a_lambda_and_the_shape_arithmetic_of_its_gradient():
    tf, x = tensorflow(), np.float32([[1, 2], [3, 4]])
    traced = tf.function(lambda x: tf.gradients(tf.reduce_prod(x, 0), x), autograph=False)
    library = library_of(concrete := traced.get_concrete_function(x))
    name = concrete.function_def.signature.name

    result = transform_model(read_model(library))

    assert "<lambda>" in name
    assert b"ListDiff" not in result.library
    assert_same_behaviour(library, result.library, name, lambda: [tf.constant(x)])


def test_a_frozen_batch_norm_folds_to_a_product_and_a_sum():
    tf = tensorflow()
    x, *statistics = np.random.default_rng(0).uniform(1, 2, (5, 16)).astype(np.float32)

    @tf.function(autograph=False)
    def normalize(x):
        return tf.nn.batch_normalization(x, *statistics, tf.sqrt(1e-6))

    library = library_of(concrete := normalize.get_concrete_function(x))

    result = transform_model(read_model(library))

    (function,) = FunctionDefLibrary.FromString(result.library).function
    assert [node.op for node in function.node_def if node.op != "Const"] == ["Mul", "AddV2"]
    name = concrete.function_def.signature.name
    assert_same_behaviour(library, result.library, name, lambda: [tf.constant(x)])


def test_the_items_of_a_list_may_differ_in_shape():
    tf = tensorflow()

    @tf.function(autograph=False)
    def first_size(x):
        items = tf.TensorArray(tf.float32, 2, infer_shape=False)
        return tf.size(items.write(0, x).write(1, tf.ones(5)).read(0))

    traced = first_size.get_concrete_function(x := tf.ones(2))
    library = transform_model(read_model(library_of(traced))).library
    assert call(library, traced.function_def.signature.name, [x])[0] == [2]


def random_function(tf, seed, variables, depth):
    """Of one 2 by 2 matrix. Tracing it twice gives the same graph."""

    def function(x):
        chance, values = random.Random(seed), [x]

        def inner():
            return random_function(tf, chance.random(), variables, depth - 1)

        def move(a, b, v):
            number = tf.constant(chance.choice([0.0, 1.0, 0.5]))
            moves = [
                lambda: tf.tanh(a) * tf.tanh(a) - b * number,
                lambda: (number + a) * (tf.ones((2, 2)) * number + 0.0) + tf.negative(-b),
                lambda: tf.tanh(tf.transpose(a) @ tf.stop_gradient(b)),
                lambda: tf.reshape(tf.reshape(a, [-1]), tf.shape(b)) / tf.cast(tf.size(a), a.dtype),
                lambda: (
                    tf.stack(tf.unstack(tf.constant([[1.0, 2], [3, 4]]))[::-1])
                    - tf.identity_n([a, b])[1]
                ),
                lambda: (v.assign_add(tf.tanh(a)), b)[1],
                lambda: (v.assign(b * 0.5), v + a)[1],
                lambda: v * 0.5,
            ]
            if depth:
                f, g = inner(), inner()
                kept = {"experimental_attributes": {"_noinline": True}}
                moves += [
                    lambda: tf.function(f, autograph=False)(a),
                    lambda: (tf.function(f, autograph=False)(a), b)[1],
                    lambda: tf.function(f, autograph=False, **kept)(b),
                    lambda: tf.cond(a[0, 0] > 0.123, lambda: f(a), lambda: g(b)),
                    lambda: tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, f(y)), (0, b))[
                        1
                    ],
                ]
            with tf.device(chance.choice([None, None, "CPU:1"])):
                return chance.choice(moves)()

        for _ in range(chance.randint(2, 6)):
            values.append(move(chance.choice(values), values[-1], chance.choice(variables)))
        return values[-1]

    return function


def order_of_variable_ops(graph_def):
    """For each op that reads or writes a variable, those that are sure to run before it."""
    inputs = {n.name: [i.lstrip("^").partition(":")[0] for i in n.input] for n in graph_def.node}
    ops = {node.name for node in graph_def.node if node.op.endswith("VariableOp")}
    order = {}
    for op in ops:
        seen, pending = set(), [op]
        while pending:
            pending += (found := set(inputs[pending.pop()]) - seen)
            seen |= found
        order[op] = seen & ops
    return order


@pytest.mark.parametrize("seeds", [range(at, at + 25) for at in range(0, 200, 25)], ids=str)
@pytest.mark.slow
def test_random_functions_behave_the_same(seeds):
    tf = tensorflow()
    start = np.random.default_rng(0).normal(size=(3, 2, 2)).astype(np.float32)
    variables = [tf.Variable(value) for value in start[1:]]

    def arguments(captured):
        for variable, value in zip(variables, start[1:], strict=True):
            variable.assign(value)
        return [
            tf.constant(start[0]),
            *(v for handle in captured for v in variables if v.handle is handle),
        ]

    stages = {}
    for seed in seeds:
        traced = tf.function(random_function(tf, seed, variables, depth=2), autograph=False)
        concrete = traced.get_concrete_function(tf.constant(start[0]))
        name, library = concrete.function_def.signature.name, library_of(concrete)
        result = transform_model(
            read_model(library),
            TransformOptions(devices=TWO_CPUS, functions=[name]),
            observe=lambda _, stage, graph: stages.update({stage: export_graph(graph)}),
        )
        assert result.warnings == [], seed
        ran = assert_same_behaviour(
            library, result.library, name, lambda c=concrete: arguments(c.captured_inputs)
        )
        # A lost edge changes the result only now and then, so the edges are checked as well.
        wanted, kept = order_of_variable_ops(stages["placed"]), order_of_variable_ops(ran)
        for op in wanted.keys() & kept.keys():
            assert wanted[op] & kept.keys() <= kept[op], (seed, op)
