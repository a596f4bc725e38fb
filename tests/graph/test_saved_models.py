"""TensorFlow itself loads what `--saved_model` writes, and `--verify` is held to the truth."""

import json
import shutil

import numpy as np
import pytest

from tests.support.buckets import bucket_folder
from tests.support.commands import put, xfleet
from tests.support.graphs import EXP_TO_SIN, function, graph, node, placeholder
from tests.support.tensorflow import tensorflow
from xfleet.models import _companions, _transforming
from xfleet.protos.graph_pb2 import FunctionDefLibrary, SavedModel
from xfleet.verify._comparing import judge
from xfleet.verify._running import answers

pytestmark = pytest.mark.slow

EXP = graph(placeholder("x", -1, 3), node("y", "Exp", "x"))


@pytest.fixture
def transform(tmp_path, monkeypatch):
    """Verifies in this process, which has TensorFlow loaded. Gives the checks by signature too."""
    tensorflow()
    monkeypatch.setattr(_transforming, "verify", lambda *request: [*answers(*request)][-1])

    def run(model, *flags):
        output = tmp_path / "out"
        ran = xfleet("transform", model, "--output", output, "--saved_model", "--verify", *flags)
        (folder,) = (path.parent for path in output.glob("*/library.pb"))
        checks = json.loads((folder / "verification.json").read_text())
        return ran, folder / "saved_model", {each["signature"]: each["verdict"] for each in checks}

    return run


def served(folder, feeds, fetches):
    tf = tensorflow()
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
        return [session.run(each, feeds) for each in fetches]


def ops_in(folder):
    (meta,) = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
    return [each.op for each in meta.graph_def.node]


@pytest.mark.parametrize(
    ("model", "signatures"),
    [
        ("data/graphs/tf1-cond-metagraph/cond_test.meta", 1),
        ("data/graphs/tf1-lstm-frozen/frozen.pb", 1),
        ("data/graphs/tf1-regression-savedmodel", 1),
        ("data/graphs/tf2-gru-while", 1),
        ("data/graphs/tf2-half-plus-two", 6),
        ("cases/graphs/fed-intermediate/model", 1),
        ("cases/graphs/sparse-signature/model", 1),
        ("cases/graphs/stft-shapes/model", 1),
        ("cases/graphs/two-tag-sets/model", 1),
    ],
)
def test_the_public_graphs_come_out_loadable_and_equal(shared, transform, model, signatures):
    ran, _, verdicts = transform(shared.parent / model)
    assert (ran.status, ran.err, [*verdicts.values()]) == (0, "", ["equal"] * signatures)


@pytest.mark.parametrize("flags", [[], ["--no_optimize"]])
def test_a_text_model_keeps_its_variables_assets_and_signature(tmp_path, transform, flags):
    tf = tensorflow()
    module, index = tf.Module(), tf.lookup.TextFileIndex
    words = str(put(tmp_path / "words.txt", b"red\ngreen\nblue\n"))
    file = tf.lookup.TextFileInitializer(
        words, tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    module.table = tf.lookup.StaticHashTable(file, 3)
    module.weights = tf.Variable([1.0, 10.0, 100.0, 0.0])

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def score(text):
        ids = tf.ragged.map_flat_values(module.table.lookup, tf.strings.split(text))
        return {"score": tf.reduce_sum(tf.gather(module.weights, ids), 1)}

    tf.saved_model.save(module, tmp_path / "text", score)
    ran, folder, verdicts = transform(tmp_path / "text", *flags)
    shutil.rmtree(tmp_path / "text"), (tmp_path / "words.txt").unlink()

    assert (verdicts, "did not vary" in ran.out) == ({"serving_default": "equal"}, False)
    loaded = tf.saved_model.load(folder)
    scores = loaded.signatures["serving_default"](text=tf.constant(["red blue", "green pink"]))
    assert scores["score"].numpy().tolist() == [101, 10]


def test_a_keras_application(tmp_path, transform):
    tf = tensorflow()
    model = tf.keras.applications.MobileNet((32, 32, 3), 0.25, include_top=False, weights=None)
    random = np.random.default_rng(0)  # As it is made, its outputs all vanish.
    for kernel in (weight for weight in model.weights if len(weight.shape) == 4):
        terms = np.prod(kernel.shape[: 2 if kernel.shape[3] == 1 else 3])
        kernel.assign(random.normal(0, (3 / terms) ** 0.5, kernel.shape))
    model.export(tmp_path / "keras", verbose=False)

    _, folder, verdicts = transform(tmp_path / "keras", "--function=serving_default")

    image = tf.constant(random.normal(size=(1, 32, 32, 3)), tf.float32)
    loaded = tf.saved_model.load(folder)
    (features,) = loaded.signatures["serving_default"](image).values()
    assert (verdicts, features.numpy().std() > 0.01) == ({"serving_default": "equal"}, True)
    np.testing.assert_allclose(features, model(image), atol=1e-3)


def test_a_training_graph_trains(graph_cases, transform):
    ran, folder, verdicts = transform(graph_cases / "tf1-train-op/model.meta")
    assert (verdicts, "no checkpoint" in ran.err) == ({"serving_default": "equal"}, True)
    before, _, _, after, step = served(
        folder, {"x:0": [1, 2]}, "w:0 train train w:0 step:0".split()
    )
    assert (step, (after < before).all()) == (2, True)

    tf = tensorflow()  # This way it is a function, with the int32 step as its result.
    loaded = tf.saved_model.load(folder)
    train = loaded.signatures["serving_default"]
    assert np.diff([train(tf.ones(2))["train"].numpy() for _ in range(2)]) == [1]


def test_a_meta_graph_takes_its_checkpoint_along_and_can_still_train(tmp_path, transform):
    tf = tensorflow()
    v1 = tf.compat.v1
    with v1.Session(graph=tf.Graph()) as session:
        x, w = v1.placeholder(tf.float32, [2], "x"), v1.Variable([1.0, 1.0], name="w")
        y = tf.identity(tf.nn.dropout(x * w, 1e-9) * (tf.constant(2.0) + 1), "y")
        v1.train.GradientDescentOptimizer(1).minimize(tf.reduce_sum(y), name="train")
        session.run(w.assign([5, 7]))
        v1.train.Saver().save(session, str(tmp_path / "model.ckpt-3"))

    ran, folder, verdicts = transform(tmp_path / "model.ckpt-3.meta", "--fetch=y")

    assert (ran.err, verdicts) == ("", {"serving_default": "equal"})
    before, _, after = served(folder, {"x:0": [1, 1]}, ["y:0", "train", "y:0"])
    assert [before.tolist(), after.tolist()] == [[15, 21], [6, 12]]


def saved(folder, build):
    """A TF1 model. `build` takes its input, and gives the output of each signature."""
    tf = tensorflow()
    v1 = tf.compat.v1
    with v1.Session(graph=tf.Graph()) as session:
        outputs = build(tf, x := v1.placeholder(tf.float32, [3], "x"))
        session.run(v1.global_variables_initializer())
        describe = v1.saved_model.predict_signature_def
        signatures = {key: describe({"x": x}, {"y": y}) for key, y in outputs.items()}
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    return folder


def keeps_a_value_from_before_an_update(tf, x):
    variable, outputs = tf.compat.v1.Variable([1.0, 2, 3], use_resource=False), {}
    copies = {
        "one": lambda v: v * 1,
        "twice": lambda v: tf.negative(-v),
        "snapshot": tf.raw_ops.Snapshot,
    }
    for key, copy in copies.items():
        old = copy(input=variable) if key == "snapshot" else copy(tf.reshape(variable, [-1]))
        with tf.control_dependencies([old]):
            outputs[key] = tf.compat.v1.assign_add(variable, x) - old
    return outputs


def is_colocated_with_what_goes(tf, x):
    with tf.compat.v1.colocate_with(inner := tf.identity(x)):
        tf.compat.v1.add_to_collection("kept", kept := tf.exp(x))
    return {"one": inner + kept}


def has_two_signatures_of_one_function(tf, x):
    double = tf.function(lambda y: y * 2, autograph=False)
    return {"one": double(x), "same": double(x), "after": double(tf.sin(x))}


def depends_on_the_sign_of_zero(tf, x):
    return {"one": tf.atan2(-tf.abs(x) * 0 + 0, -1.0)}


@pytest.mark.parametrize(
    ("build", "signatures"),
    [
        (keeps_a_value_from_before_an_update, 3),
        (is_colocated_with_what_goes, 1),
        (has_two_signatures_of_one_function, 3),
        (depends_on_the_sign_of_zero, 1),
    ],
)
def test_a_model_that(build, signatures, tmp_path, transform):
    assert [*transform(saved(tmp_path / "m", build))[2].values()] == ["equal"] * signatures


def test_a_sparse_input_is_made_up(tmp_path, transform):
    tf = tensorflow()
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        x = tf.compat.v1.sparse_placeholder(tf.float32, [None, 4])
        y = tf.sparse.sparse_dense_matmul(x, tf.ones([4, 2]))
        tf.compat.v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": x}, {"y": y})
    assert transform(tmp_path / "m")[2] == {"serving_default": "equal"}


def test_a_frozen_loop_is_served_but_its_insides_are_not(tmp_path, transform):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    tf = tensorflow()
    weight = tf.Variable(0.5)
    scan = tf.function(lambda x: tf.scan(lambda a, b: tf.tanh(a * weight + b), x), autograph=False)
    frozen = convert_variables_to_constants_v2(scan.get_concrete_function(tf.TensorSpec([4])))
    graph_def = frozen.graph.as_graph_def()
    model = put(tmp_path / "m.pb", graph_def.SerializeToString())
    assert transform(model)[2] == {"serving_default": "equal"}

    (inner,) = (each.name for each in graph_def.node if each.op == "Tanh")
    ran = xfleet("transform", model, "--output", tmp_path / "out", "--fetch", inner)
    assert (ran.status, "is inside a loop or a branch" in ran.err) == (3, True)


def test_a_frozen_graph_is_replaced_and_keeps_its_names(tmp_path, transform):
    nodes = [node("a", "Neg", "x"), node("b", "Neg", "a"), node("y", "Identity", "b")]
    _, folder, _ = transform(put(tmp_path / "m.pb", graph(placeholder("x", 1), *nodes)))
    assert ops_in(folder) == ["Placeholder", "Identity"]
    assert served(folder, {"x:0": [3]}, ["y:0"]) == [3]


def test_a_library_gets_a_graph_that_calls_it(tmp_path, transform):
    library = FunctionDefLibrary(function=[function("f", "e:y:0", node("e", "Neg", "x"))])
    _, folder, _ = transform(put(tmp_path / "m.pb", library.SerializeToString()))
    tf = tensorflow()
    assert tf.saved_model.load(folder).signatures["serving_default"](x=tf.ones(()))["y"] == -1


@pytest.mark.parametrize("version", [1, 2])
def test_devices_and_gradients_stay_as_they_were_unless_devices_are_named(
    tmp_path, transform, version
):
    tf = tensorflow()

    def build(tf, x):
        with tf.device("/device:CPU:0"):
            pinned = tf.sin(x)
        with tf.compat.v1.get_default_graph().gradient_override_map({"Identity": "Neg"}):
            turned = tf.identity(x) if version == 1 else -x
        return {"y": tf.stop_gradient(x * 1) * x + 0 * pinned + turned}

    if version == 1:
        model = saved(tmp_path / "m", lambda tf, x: {"serving_default": build(tf, x)["y"]})
    else:
        serve = tf.function(lambda x: build(tf, x), [tf.TensorSpec([3])], autograph=False)
        tf.saved_model.save(tf.Module(), model := tmp_path / "m", serve)

    def devices(folder):
        (meta,) = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
        functions = (f for f in meta.graph_def.library.function if "wrapper" in f.signature.name)
        nodes = [*meta.graph_def.node, *(n for f in functions for n in f.node_def)]
        return {n.op: n.device for n in nodes if n.device and n.op != "Const"}  # A saver's.

    _, folder, verdicts = transform(model)
    assert (verdicts, devices(folder)) == ({"serving_default": "equal"}, {"Sin": "/device:CPU:0"})
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant([1.0, 2, 3]))
        y = tf.saved_model.load(folder).signatures["serving_default"](x=x)["y"]
    assert version == 1 or tape.gradient(y, x).numpy().tolist() == [0, 1, 2]
    assert version == 2 or {"StopGradient", "Identity"} < {*ops_in(folder)}
    assert b"StopGradient" not in (folder.parent / "library.pb").read_bytes()

    command = "transform", model, "--output", tmp_path / "out", "--saved_model", "--device=GPU:0"
    assert xfleet(*command).status == 2
    assert xfleet(*command, "--devices=t4").status == 0
    assert devices(folder)["Mul"].endswith("GPU:0")


def test_what_is_colocated_still_runs_where_it_did(tmp_path, transform):
    tf = tensorflow()
    v1 = tf.compat.v1
    with tf.Graph().as_default() as built:
        x = v1.placeholder(tf.float32, [3], "x")
        with tf.device("/device:CPU:0"):
            moved = tf.identity(x, "moved")
        with v1.colocate_with(moved):
            beside = tf.cos(x, "beside")
        with v1.colocate_with(x):
            tf.add(beside, moved, "y")
    model = put(tmp_path / "m.pb", built.as_graph_def().SerializeToString())

    def constraints(graph_def):
        return {n.name: (n.device, [*n.attr["_class"].list.s]) for n in graph_def.node}

    (meta,) = SavedModel.FromString(
        (transform(model)[1] / "saved_model.pb").read_bytes()
    ).meta_graphs
    assert constraints(meta.graph_def) == constraints(built.as_graph_def())


def test_a_model_that_differs_is_not_left_in_place(tmp_path, transform):
    model, spoil = put(tmp_path / "m.pb", EXP), put(tmp_path / "spoil.py", EXP_TO_SIN.encode())
    assert (transform(model)[1] / "saved_model.pb").exists()
    ran, folder, _ = transform(model, "--passes", spoil)
    assert (ran.status, (folder / "saved_model.pb").exists()) == (4, False)


def test_a_wrong_pass_is_caught_by_a_real_process(tmp_path):
    spoil = put(tmp_path / "spoil.py", EXP_TO_SIN.encode())
    model = put(tmp_path / "m.pb", EXP)
    ran = xfleet("transform", model, "--output", tmp_path, "--verify", "--passes", spoil)
    assert (ran.status, "serving_default: differs: y differs by" in ran.out) == (4, True)
    assert not (tmp_path / "m/saved_model").exists()


def test_what_made_up_inputs_cannot_run_is_not_called_equal(tmp_path, transform):
    tf = tensorflow()
    with tf.Graph().as_default() as built:
        tf.reshape(tf.compat.v1.placeholder(tf.float32, name="x"), [5, 7])
    model = put(tmp_path / "m.pb", built.as_graph_def().SerializeToString())
    ran, _, verdicts = transform(model, "--input_shape=y=35")
    assert (verdicts, ran.status) == ({"serving_default": "not verified"}, 5)
    assert transform(model, "--allow_unclear")[0].status == 0
    assert "--input_shape sets their shapes" in ran.err and "it has no input y" in ran.err
    ran, _, verdicts = transform(model, "--input_shape=x=35")
    assert (verdicts, "changed nothing" in ran.err) == ({"serving_default": "equal"}, False)


@pytest.mark.parametrize(
    ("expected", "actual", "verdict"),
    [
        ([1.0, np.nan], [1.00001, np.nan], "equal"),
        ([1.0, 2.0], [1.0, 2.01], "differs"),
        ([1e-9], [2e-9], "differs"),
        ([0.4, -1e9, -1e9], [3.1, -1e9, -1e9], "differs"),
        ([0.0, 3.0, 5.0], [1e-6, 3.0, 5.0], "equal"),
        ([1.0, 2.0], [1.0, np.nan], "differs"),
        ([0.0], [1e-9], "differs"),
        ([10**6], [10**6 + 1], "differs"),
        ([1.0], [[1.0]], "differs"),
        ([np.nan], [np.nan], "not verified"),
    ],
)
def test_verdicts(expected, actual, verdict):
    assert judge("", [{"y": np.array(expected)}], [{"y": np.array(actual)}]).verdict == verdict


def test_without_its_variables_a_model_still_gets_its_library(graph_cases, tmp_path):
    data = (graph_cases / "varhandle-noise/model/saved_model.pb").read_bytes()
    model = put(tmp_path / "m/saved_model.pb", data)
    ran = xfleet("transform", model, "--output", tmp_path / "out", "--saved_model")
    assert (ran.status, "its variables are missing" in ran.err) == (3, True)
    assert sorted(p.name for p in (tmp_path / "out/m").iterdir()) == ["library.pb", "transform.txt"]


def test_a_rerun_neither_finds_nor_leaves_what_it_wrote(graph_cases, tmp_path):
    shutil.copytree(graph_cases / "varhandle-noise/model", tmp_path / "m")
    command = "transform", tmp_path, "--output", tmp_path / "out"
    for _ in range(2):
        assert xfleet(*command, "--saved_model").out.count("nodes:") == 1
    assert xfleet("estimate", tmp_path / "out/m/saved_model", *command[2:]).status == 0
    xfleet(*command)
    assert [path for path in (tmp_path / "out/m/saved_model").rglob("*") if path.is_file()] == []

    mine = put(tmp_path / "out/m/saved_model/assets/mine.txt", b"mine")
    assert (xfleet(*command, "--saved_model").status, mine.read_bytes()) == (1, b"mine")


def test_from_a_bucket_to_a_bucket(shared, gcs, transform, monkeypatch):
    monkeypatch.setattr(_companions, "_CHUNK_BYTES", 100)
    model, (root, _) = shared / "graphs/tf2-half-plus-two", gcs
    folder = bucket_folder(root)
    files = {str(p.relative_to(model)): p.read_bytes() for p in model.rglob("*") if p.is_file()}
    for name, data in files.items():
        folder.write_bytes(f"m/{name}", data)

    ran = xfleet("transform", f"{root}/m", "--output", f"{root}/out", "--saved_model", "--verify")

    assert (ran.status, ran.err, ran.out.count(": equal")) == (0, "", 6)
    for name in files.keys() - {"saved_model.pb", "fingerprint.pb"}:
        assert folder.read(f"out/m/saved_model/{name}") == files[name]
