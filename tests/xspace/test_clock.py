import pytest

from tests.support.spaces import event, host, line, plane, space
from tests.support.traces import convert
from xfleet.xspace import decode_profile

EPOCH_NS = 1_700_000_000 * 10**9


@pytest.mark.parametrize("format", ["json", "proto"])
@pytest.mark.parametrize(
    ("lines", "base_ns", "starts"),
    [
        ([(7, 500)], 0, [7500]),
        ([(EPOCH_NS + 2, 5), (EPOCH_NS, 1)], EPOCH_NS, [2005, 1]),
        ([(1, -2500), (0, 9)], -2, [500, 2009]),
        ([(EPOCH_NS, -1000)], EPOCH_NS - 1, [0]),
        ([(0, 9 * 10**18 + 4), (5, 9 * 10**18)], 9 * 10**15, [4, 5000]),
    ],
)
def test_times_are_rebased_and_the_base_is_recorded(format, lines, base_ns, starts):
    source = plane("/host:CPU", *(line(event("e", at), timestamp_ns=ns) for ns, at in lines))
    trace = convert(space(source), format=format)
    assert [event.start for event in trace.events] == starts
    assert trace.metadata["time_base_ns"] == str(base_ns)


def test_epoch_lines_join_relative_ones_through_the_start_of_the_capture():
    data = space(
        host(event("host", 3000)),
        plane("/device:GPU:0", line(event("gpu", 0), timestamp_ns=EPOCH_NS + 5)),
        plane("Task Environment", stats={"profile_start_time": EPOCH_NS}),
    )
    assert [event.start for event in convert(data).events] == [3000, 5000]
    assert decode_profile(data).wall_clock_ns == EPOCH_NS


@pytest.mark.parametrize("is_dated_by_lines", [False, True])
def test_one_event_from_long_ago_does_not_date_the_capture(is_dated_by_lines):
    ago_ns, start_ns = 49 * 86_400 * 10**9, EPOCH_NS * is_dated_by_lines
    sound = line(*(event("op", 1000 * n, 500) for n in range(20)), timestamp_ns=start_ns)
    stray = line(event("stray", 0, 7), id=2, timestamp_ns=start_ns - ago_ns)
    clock = plane("Task Environment", stats={"profile_start_time": EPOCH_NS})
    profile = decode_profile(space(plane("/host:CPU", stray, sound), *[clock][is_dated_by_lines:]))
    assert (profile.wall_clock_ns, profile.planes[0].start_ps.max()) == (EPOCH_NS, 19_000)
    assert profile.warnings == ["1 events with impossible times were moved to its start"]


def test_times_that_cannot_fit_are_clamped_with_a_warning():
    data = space(host(event("a", -(2**63), -5), event("b", 2**63 - 1, 2**63 - 1)))
    first, second = convert(data, format="proto").events
    assert (first.start < 1000, first.duration) == (True, 0)
    assert second.start == second.duration == 2**62 - 1
    assert "clamped" in decode_profile(data).warnings[0]
