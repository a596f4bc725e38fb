"""The kernel against the plain reference, on generated XSpaces."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import reference
from tests.support.spaces import event, host, space
from tests.support.traces import convert
from xfleet.protos import xplane_pb2 as pb

INT64 = st.integers(-(2**63), 2**63 - 1)
IDS = st.sampled_from([0, 1, 2, 3, 4, 1000, -1, 2**62, -(2**63)])
TEXT = st.binary(max_size=8) | st.text(max_size=8).map(str.encode) | st.just(b'q"\\' * 60)
STAT_NAMES = TEXT | st.sampled_from([b"step_name", b"long_name", b"_r", b"hlo_op", b"flops", b"x"])
VALUES = {
    "double_value": st.floats(),
    "uint64_value": st.integers(0, 2**64 - 1),
    "int64_value": INT64,
    "str_value": TEXT,
    "bytes_value": TEXT,
    "ref_value": IDS,
}
STATS = st.lists(
    st.one_of(
        st.builds(pb.XStat, metadata_id=IDS),
        *(st.builds(pb.XStat, metadata_id=IDS, **{name: each}) for name, each in VALUES.items()),
    ),
    max_size=4,
)
EVENT = {"metadata_id": IDS, "duration_ps": st.integers(0, 2**50), "stats": STATS}
EVENTS = st.builds(pb.XEvent, offset_ps=st.integers(0, 2**50), **EVENT) | st.builds(
    pb.XEvent, num_occurrences=st.integers(0, 3), **EVENT
)
LINES = st.builds(
    pb.XLine,
    id=st.integers(0, 3),
    display_id=st.integers(0, 3),
    timestamp_ns=st.integers(0, 2**40),
    events=st.lists(EVENTS, min_size=1, max_size=6),
)
METADATA = st.builds(
    pb.XEventMetadata, name=TEXT | st.just(b"PrefetchProduce"), display_name=TEXT, stats=STATS
)
PLANES = st.builds(
    pb.XPlane,
    id=st.integers(0, 1),
    name=st.just(b"/device:GPU:0"),
    lines=st.lists(LINES, min_size=1, max_size=3),
    event_metadata=st.dictionaries(IDS, METADATA, max_size=5),
    stat_metadata=st.dictionaries(IDS, st.builds(pb.XStatMetadata, name=STAT_NAMES), min_size=4),
)


def assert_agrees(data):
    for trace_format, shortest in (("proto", 0), ("json", 1)):
        trace = convert(data, format=trace_format)
        assert [(trace.processes[e.pid], *e[1:]) for e in trace.events] == [
            (plane, tid, name, start, max(duration, shortest), args)
            for plane, tid, name, start, duration, args in reference.events_of(data)
        ]


@settings(max_examples=200)
@given(st.lists(PLANES, max_size=2))
def test_the_kernel_agrees_with_the_reference(planes):
    assert_agrees(space(*planes))


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(b'\0"a\x7f\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xed\xef\xf0\xf4\xf5'))
)
def test_bad_utf8_is_replaced_as_python_replaces_it(raw):
    assert_agrees(space(host(event("e", text=bytes(raw)))))


def test_every_byte_at_every_place_in_a_word():
    texts = [b"a" * at + bytes([byte]) + b"a" * 16 for byte in range(256) for at in range(9)]
    assert_agrees(space(host(*(event("e", text=text) for text in texts))))


def test_numbers_of_every_length():
    numbers = [10**power + step for power in range(19) for step in (-1, 0, 1)]
    numbers += range(0, 10**8, 10**4 + 1)  # Each half of eight digits takes every value.
    assert_agrees(space(host(*(event("e", n % 10**15, n % 10**15, a=n, b=-n) for n in numbers))))


def test_thousands_of_kinds_and_events_longer_than_a_block():
    many = [event(f"op{i}", i, hlo_op=f"fusion.{i % 7}", n=-i) for i in range(3000)]
    assert_agrees(space(host(*many, event("long", text="\n" * 300_000), *many)))


def test_a_count_of_occurrences_is_not_taken_for_a_stat_with_that_id():
    source = host(event("e", first=1), event("e"))
    source.lines[0].events[1].num_occurrences = 1
    assert_agrees(space(source))


def delimited(number, body):
    assert len(body) < 128
    return bytes([number << 3 | 2, len(body)]) + body


@pytest.mark.parametrize(
    "event_bytes",
    [
        pytest.param(b"\x18\x05\x10\x07\x08\x01", id="fields in another order"),
        pytest.param(b"\x08\x02\x08\x01\x10\x01\x10\x09", id="the last occurrence wins"),
        pytest.param(b"\x08\x01\x10\x09\x28\x03", id="occurrences replace the offset"),
        pytest.param(b"\x08\x01\x28\x03\x10\x09", id="the offset replaces occurrences"),
        pytest.param(b"\x08\x81\x80\x80\x00\x18\x02", id="a padded varint"),
        pytest.param(b"\x08\x01\x7d1234\x7912345678\x7a\x01x", id="unknown fields"),
        pytest.param(b"\x08\x01\x7b\x10\x63\x73\x74\x7c\x18\x02", id="nested groups"),
        pytest.param(b"\x08\x01\x12\x01x\x20\x01", id="known numbers with other wire types"),
        pytest.param(b"\x08\x01\x22\x07\x2a\x01x\x20\x05\x08\x01", id="a stat with two values"),
    ],
)
def test_unusual_encodings(event_bytes):
    dictionaries = host(event("e", stat=1))
    del dictionaries.lines[:]
    plane = dictionaries.SerializeToString() + delimited(3, delimited(4, event_bytes))
    assert len(list(reference.events_of(delimited(1, plane)))) == 1
    assert_agrees(delimited(1, plane))
