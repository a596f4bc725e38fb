import pytest

from tests.support.spaces import Opaque, event, host, line, plane, space
from tests.support.traces import convert, written
from xfleet import UsageError
from xfleet.trace import TraceOptions, convert_profile
from xfleet.xspace import decode_profile

pytestmark = pytest.mark.parametrize("format", ["json", "proto"])


def one_event(name, id=0):
    return plane(name, line(event(name)), id=id)


def test_names_and_args(format):
    op = event("op", 5, 7, text="a", number=-3, real=1234567.0, blob=Opaque(b"x"), _r=1, unset=None)
    source = host(op, event("MemoryAllocation"), event("train", step_name="train 3"))
    source.event_metadata[1].display_name = b"Op"

    first, second = convert(space(source), format=format).events

    assert first[:5] == (701, 1, "Op", 5, 7)
    assert first.args == {
        "long_name": "op",
        "text": "a",
        "number": "-3",
        "real": "1.23457e+06",
        "blob": "<opaque bytes>",
    }
    assert (second.name, second.args) == ("train 3", {"step_name": "train 3"})


def test_an_events_own_stats_override_those_of_its_metadata(format):
    source = plane("/host:CPU", line(event("op", a=1)), constants={"op": {"a": 0, "b": 2}})
    assert convert(space(source), format=format).events[0].args == {"a": "1", "b": "2"}


def test_host_threads_sort_by_position_and_device_threads_by_id(format):
    lines = line(event("a"), id=9, name="first"), line(event("b"), id=4, display_name=b"Second")
    data = space(plane("/host:CPU", *lines), plane("/device:GPU:0", *lines, id=2))
    assert convert(data, format=format).threads == {
        (701, 9): ("first", 1),
        (701, 4): ("Second", 2),
        (3, 9): ("first", 9),
        (3, 4): ("Second", 4),
    }


def test_lines_share_a_thread_only_if_all_64_bits_agree(format):
    lines = [line(event("a"), id=5), line(event("b"), id=5 + 2**32), line(event("c"), id=1)]
    lines += [line(event("d"), id=77, display_id=5), line(event("e"), id=-2)]
    trace = convert(space(plane("/host:CPU", *lines)), format=format)
    assert [event.tid for event in trace.events] == [5, 2, 1, 5, 2**32 - 2]


@pytest.mark.parametrize(
    ("planes", "expected"),
    [
        ("all", {701: 0, 1: 1, 3: 2, 4: 3, 5: 4, 6: 5, 2: 6}),
        ("tensorflow", {701: 0, 1: 2, 2: 6}),
        ("/device:[TN]PU:*", {1: 1, 2: 4}),
    ],
)
def test_every_chosen_plane_is_a_process_of_its_own(format, planes, expected):
    names = ["/host:CPU", "/device:TPU:0", "/device:GPU:0", "/device:CUSTOM:0", "/device:NPU:0"]
    names += ["/host:CPU", "/device:GPU:1"]
    # Two XSpaces, concatenated.
    data = space(*map(one_event, names[:-1])) + space(one_event(names[-1], 1), plane("/host:none"))

    trace = convert(data, format=format, planes=planes)

    assert trace.processes == {pid: names[index] for pid, index in expected.items()}
    assert sorted((e.pid, e.name) for e in trace.events) == sorted(trace.processes.items())


@pytest.mark.parametrize(
    ("limit", "kept"), [(1, "b"), (2, "bce"), (3, "bce"), (4, "bcde"), (5, "abcde"), (0, "abcde")]
)
def test_trimming_keeps_the_earliest_events_with_ties_in_order(format, limit, kept):
    data = space(
        host(event("a", 9), event("MemoryAllocation", 0), event("b", 1), event("c", 3)),
        plane("/device:GPU:0", line(event("d", 4), event("e", 3))),
    )
    trace = convert(data, format=format, max_events=limit)
    assert "".join(trace.names) == kept
    assert int(trace.metadata["events_dropped"]) == 5 - len(kept)


def test_the_bytes_do_not_depend_on_the_number_of_threads(format):
    large = host(*(event(f"e{i // 9000 % 3}{i % 7}", i, n=i) for i in range(70_000)))
    data = space(large, *(one_event(f"/device:GPU:{n}", n) for n in range(4)))
    one, three = (
        written(
            convert_profile(decode_profile(data, threads=n), TraceOptions(format=format)), threads=n
        )
        for n in (1, 3)
    )
    assert one == three


def test_wrong_options_are_refused(format):
    with pytest.raises(UsageError, match="negative"):
        TraceOptions(format=format, max_events=-1)
    with pytest.raises(UsageError, match="not one of json, proto"):
        TraceOptions(format=format.upper())
