"""Planes share what is worked out from their kinds, and must never get another's."""

import pytest

from tests.support.spaces import event, line, plane, space
from xfleet.measures import measure_profile
from xfleet.xspace import decode_profile

OPS = {"dot": {"flops": 10, "source": "a.py:1"}, "add": {"flops": 2}, "copy": {"flops": 0}}


def device(number, order, ops=OPS, name="/device:TPU", **stats):
    """The ids of its ops follow the `order` in which they run."""
    events = (event(op, 10 * at, 5, **stats) for at, op in enumerate(order))
    result = plane(f"{name}:{number}", line(*events, name="XLA Ops"), id=number, constants=ops)
    for key in range(1, 5):
        result.stat_metadata[key].name = result.stat_metadata[key].name or b"unused"
    return result


def test_devices_with_other_ids_and_another_first_op_share_their_kinds():
    orders = [["dot", "add", "copy"], ["dot", "copy", "add"]]
    profile = decode_profile(space(*map(device, [0, 1], orders)))
    first, second = profile.planes
    assert first.kinds is second.kinds is decode_profile(space(device(7, OPS))).planes[0].kinds
    rows = measure_profile(profile)["ops"].select(["name", "flops"]).to_pylist()
    assert rows == [{"name": op, "flops": OPS[op]["flops"]} for order in orders for op in order]


@pytest.mark.parametrize(
    ("changes", "column", "expected"),
    [
        ({"ops": OPS | {"dot": {"flops": 11, "source": "a.py:1"}}}, "flops", 11),
        ({"ops": OPS | {"dot": {"flops": 10, "source": "a.py:2"}}}, "source", "a.py:2"),
        ({"ops": OPS | {"dot": {"flops": 10, "tf_op": "a.py:1"}}}, "source", None),
        ({"hlo_category": "two"}, "category", "two"),
    ],
)
def test_a_plane_that_differs_in_anything_gets_its_own(changes, column, expected):
    def first_row(**settings):
        profile = decode_profile(space(device(0, OPS, **{"hlo_category": "one"} | settings)))
        return measure_profile(profile)["ops"].to_pylist()[0]

    before = first_row()
    assert first_row(**changes)[column] == expected != before[column]
    assert first_row() == before


def test_missing_ids_are_told_of_each_time():
    torn = device(0, OPS)
    del torn.event_metadata[2]
    assert [len(decode_profile(space(torn)).warnings) for _ in range(2)] == [1, 1]


@pytest.mark.parametrize(
    "unknown_field", [b"\x58\x02", b"\x5b\x08\x01\x5c"], ids=["number", "group"]
)
def test_an_entry_that_protobuf_passes_over_is_not_taken_for_one_seen_before(unknown_field):
    def delimited(tag, body):
        return bytes([tag, len(body)]) + body

    def name_with(*entries):
        bare = plane("/device:TPU:0", line(event("dot", 0, 5)))
        bare.event_metadata.clear()
        fields = (
            b"\x08\x01" + delimited(0x12, delimited(0x12, name)) + rest for name, rest in entries
        )
        data = bare.SerializeToString() + b"".join(delimited(0x22, each) for each in fields)
        return decode_profile(delimited(0x0A, data)).planes[0].kinds[0].name

    assert name_with((b"dot", b"")) == "dot"
    assert name_with((b"dot", unknown_field)) == "<unknown event 1>"
    for earlier in ("add", "copy"):
        assert name_with((earlier.encode(), b""), (b"dot", unknown_field)) == earlier


def test_of_a_stat_that_an_event_has_twice_the_last_counts():
    twice = plane("/host:CPU", line(event("once", 0, 5, run_id=1), event("twice", 9, 5, run_id=2)))
    twice.lines[0].events[1].stats.add(metadata_id=1, int64_value=3)
    (decoded,) = decode_profile(space(twice)).planes
    assert decoded.integers("run_id", slice(None)).tolist() == [1, 3]
