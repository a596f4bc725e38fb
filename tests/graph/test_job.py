import pytest
from google.protobuf import text_format

from tests.support.commands import ROOT, put, query, xfleet
from tests.support.graphs import EXP_TO_SIN, FLOAT, graph, node, placeholder
from xfleet import UsageError
from xfleet.graph import TransformOptions, read_devices
from xfleet.protos.graph_pb2 import FunctionDefLibrary, GraphDef, MetaGraphDef

GRAPH = graph(placeholder("x", 2), node("y", "Exp", "x"))


def ops_in(path):
    library = FunctionDefLibrary.FromString((path / "library.pb").read_bytes())
    return [each.op for each in library.function[0].node_def]


def test_every_form_of_model_and_a_bad_one(tmp_path):
    custom = MetaGraphDef(
        graph_def=GraphDef.FromString(graph(placeholder("x"), node("y", "Mine", "x")))
    )
    unknown = custom.SerializeToString()
    custom.meta_info_def.stripped_op_list.op.add(
        name="Mine", input_arg=[{"name": "a", **FLOAT}], output_arg=[{"name": "b", **FLOAT}]
    )
    text = (
        "\ufeff"
        + text_format.MessageToString(GraphDef.FromString(GRAPH))
        + "versions { producer: 1 }"
    )
    files = {
        "a/graph.pb": GRAPH,
        "b/graph.pbtxt": text.replace("\n", "\r\n").encode(),
        "tables.meta": custom.SerializeToString(),
        "unknown.meta": unknown,
        "cut.pb": GRAPH[:-3],
    }
    output = tmp_path / "out"

    ran = xfleet(
        "transform",
        *(put(tmp_path / n, d) for n, d in files.items()),
        "--output",
        output,
        "--dump_graphs",
    )

    assert ran.status == 3
    assert "the op Mine is unknown" in ran.err
    assert "3 imported" in ran.out
    assert [ops_in(output / name) for name in ("graph", "b_graph", f"{tmp_path.name}_tables")] == [
        ["Exp"],
        ["Exp"],
        ["Mine"],
    ]
    assert query(output, "SELECT run FROM files WHERE status = 'rejected' ORDER BY 1") == [
        ("cut",),
        ("unknown",),
    ]
    assert len(list((output / "graph/graphs/main").iterdir())) == 12
    assert '"x_arg" -> "y"' in (output / "graph/graphs/main/5-placed.dot").read_text()

    assert xfleet("transform", put(tmp_path / "b/graph.pbtxt", b""), "--output", output).status == 3
    assert [path for path in (output / "b_graph").rglob("*") if path.is_file()] == []


def test_a_folder_with_no_saved_model(tmp_path):
    model = put(tmp_path / "graphs/m.pb", GRAPH)
    ran = xfleet("transform", model, model.parent, "--output", tmp_path / "out")
    assert (ran.status, "no SavedModel is in this folder" in ran.err) == (3, True)


def test_all_the_public_graphs(shared, tmp_path):
    graphs = shared / "graphs"
    ran = xfleet(
        "transform", graphs, graphs / "*/frozen.pb", graphs / "*/*.meta", "--output", tmp_path
    )
    assert (ran.status, ran.err) == (0, "")
    assert len(list(tmp_path.glob("*/library.pb"))) == 5


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("devices-*")), ids=lambda p: p.name)
def test_the_device_files(path):
    assert all(device.num_cores and device.bandwidth for device in read_devices(path))


def test_a_bundled_device_file_goes_by_its_name():
    assert read_devices("A100") == read_devices(ROOT / "configs/devices-a100.yaml")
    with pytest.raises(UsageError, match="those bundled are a100, laptop, server, t4, v100"):
        read_devices("h100")


@pytest.mark.parametrize("form", ["mine", "mine.py"])
def test_passes_from_a_module_or_a_file(tmp_path, monkeypatch, form):
    put(tmp_path / "mine.py", EXP_TO_SIN.encode())
    put(tmp_path / "none.py", b"")
    monkeypatch.chdir(tmp_path)
    command = "transform", put(tmp_path / "m.pb", GRAPH), "--output", tmp_path, "--passes"
    assert (xfleet(*command, form).status, ops_in(tmp_path / "m")) == (0, ["Sin"])
    assert TransformOptions().passes == ()
    wrong = xfleet(*command, form.replace("mine", "none"))
    assert (wrong.status, "none has the decorator" in wrong.err) == (2, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("CPU:0: {num_core: 2}", "did you mean num_cores"),
        ("CPU:0: {frequency: 2.5 GHz}", "not a plain number"),
        ("my laptop: {}", "not the name of a device"),
        ("CPU:0: {}\n/cpu:0: {}", "one device twice"),
    ],
)
def test_a_wrong_device_file(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        read_devices(put(tmp_path / "devices.yaml", text.encode()))
