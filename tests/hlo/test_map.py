import csv

import pytest

from tests.support import xprof
from tests.support.commands import SAMPLE_PROFILE
from tests.support.spaces import Opaque, plane, space
from xfleet.hlo import HloProtoMap, UnknownModuleError, hlo_text, peak_buffers
from xfleet.protos.hlo_pb2 import HeapSimulatorTrace, HloProto
from xfleet.xspace import decode_profile

ALLOC, FREE, SHARE = (
    HeapSimulatorTrace.Event.Kind.Value(k) for k in ("ALLOC", "FREE", "SHARE_WITH")
)


def proto(name, heap_events=0):
    traces = [{"events": [{}] * heap_events}]
    hlo = HloProto(hlo_module={"name": name}, buffer_assignment={"heap_simulator_traces": traces})
    return Opaque(hlo.SerializeToString())


def modules_in(data):
    modules = HloProtoMap()
    modules.add_profile(decode_profile(data))
    return modules


def test_modules_on_the_plane_may_share_a_stat_id():
    source = plane("/host:metadata", stats={"module": proto("a"), "version": "1"})
    source.stats.add(metadata_id=1, bytes_value=bytes(proto("b")))
    source.stats.add(metadata_id=1, bytes_value=b"\xff unparsable")
    modules = modules_in(space(source))
    assert modules.names() == ["a(1)", "b(1)"]
    assert modules.by_program_id(1).name == "a(1)"


@pytest.mark.parametrize("stat", ["Hlo Proto", ""])
def test_modules_on_event_metadata(stat):
    constants = {
        "a": {stat: proto("a")},
        "b": {stat: proto("b"), "program_id": -2},
        "not a module": {"symbol_type": proto("c")},
        "broken": {stat: Opaque(b"\xff")},
    }
    source = plane("/host:metadata", stats={"jax_version": "0.10"}, constants=constants)
    assert modules_in(space(source)).names() == ["a(1)", f"b({2**64 - 2})"]
    source.lines.add().events.add(metadata_id=1)
    assert modules_in(space(source)).names() == ["a(1)", f"b({2**64 - 2})"]


def test_the_first_module_wins_by_id_and_by_name():
    modules = HloProtoMap()
    added = [modules.add(1, proto("a")), modules.add(1, proto("a", 5)), modules.add(1, proto("b"))]
    assert added == [True, False, True]
    assert modules.by_name("a(1)").data == modules.by_program_id(1).data == proto("a")
    with pytest.raises(UnknownModuleError, match=r"^Module name: a\(2\) is not found\.$"):
        modules.by_name("a(2)")


def test_the_three_listings():
    modules = HloProtoMap()
    for name, events in [("c", 1), ("a", 0), ("d", 7), ("b", 1)]:
        modules.add(0, proto(name, events))
    assert modules.names() == ["c(0)", "a(0)", "d(0)", "b(0)"]
    assert modules.sorted_names() == ["a(0)", "b(0)", "c(0)", "d(0)"]
    assert modules.names_by_heap_trace_size() == ["d(0)", "b(0)", "c(0)", "a(0)"]


def test_a_shared_buffer_counts_once_until_its_last_user_is_freed():
    steps = [(ALLOC, 1, 0), (SHARE, 2, 1), (FREE, 1, 0), (ALLOC, 3, 0), (FREE, 2, 0), (FREE, 3, 0)]
    assignment = {
        "logical_buffers": [{"id": 1, "size": 100}, {"id": 2, "size": 100}, {"id": 3, "size": 20}],
        "buffer_allocations": [
            {"index": 0, "size": 3, "is_constant": True},
            {"index": 1, "size": 5000, "is_constant": True, "color": 1},
            {"index": 2, "size": 999, "assigned": [{"logical_buffer_id": 1}]},
        ],
        "heap_simulator_traces": [
            {
                "events": [
                    {"kind": k, "buffer_id": b, "share_with_canonical_id": c} for k, b, c in steps
                ]
            }
        ],
    }
    modules = HloProtoMap()
    modules.add(0, HloProto(hlo_module={}, buffer_assignment=assignment).SerializeToString())
    assert modules.by_program_id(0).peak_bytes == 123


def test_counts_equal_those_of_the_sources(shared):
    with open(shared / "SOURCES.tsv") as file:
        sources = [r for r in csv.DictReader(file, delimiter="\t") if "HLO" in r["what"]]
    assert len(sources) == 8
    for source in sources:
        count = source["what"].rpartition(":")[2].strip()
        modules = modules_in(next((shared / source["folder"]).glob("*.xplane.pb")).read_bytes())
        assert len(modules) == (0 if count == "none" else int(count)), source["folder"]


@pytest.mark.parametrize(
    "path",
    [
        "profiles/tpu-jax-inference/tpu-host.xplane.pb",
        "profiles/rocm-jax-attention/tw003.xplane.pb",
        "profiles/rocm-jax-conv/tw003.xplane.pb",
        "profiles/cpu-tf2.10-hlo/localhost.xplane.pb",
        "fleet/plugins/profile/healthy/worker-0.xplane.pb",
    ],
)
def test_peak_memory_agrees_with_xprof(shared, path, tmp_path):
    modules = modules_in((shared / path).read_bytes())
    assert len(modules) >= 3
    for module in modules:
        # XProf reads a module from a file of this name beside the profile.
        (tmp_path / f"{module.name}.hlo_proto.pb").write_bytes(module.data)
        theirs = xprof.ask(
            shared / path, "memory_viewer", tmp_path, module_name=module.name, memory_space="0"
        )
        assert module.peak_bytes / 2**20 == pytest.approx(theirs["peakHeapMib"]), module.name
        # It lists those of 16 KiB and more.
        ours = [b for b in peak_buffers(module.data) if b.bytes >= 16 << 10]
        listed = [b for b in theirs.get("maxHeap", []) if "instructionName" in b]
        assert sorted((b.bytes, b.op, b.shape) for b in ours) == sorted(
            (
                round(b["logicalBufferSizeMib"] * 2**20),
                b["instructionName"].partition("{")[0],
                b["shapeString"].partition("{")[0],
            )
            for b in listed
        ), module.name


def test_text():
    modules = modules_in(SAMPLE_PROFILE.read_bytes())
    text = hlo_text(next(module for module in modules if "train_step" in module.name).data)
    assert text.startswith("HloModule jit_train_step")
    assert "all-reduce(" in text
