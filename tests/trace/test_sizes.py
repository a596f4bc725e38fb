"""A small file must not become a huge one."""

import gzip
import io
import json

import pytest

from tests.support import odd_files
from tests.support.commands import put, query, xfleet
from tests.support.spaces import space
from xfleet import BadInputError, limits
from xfleet.measures import measure_profile
from xfleet.protos.xplane_pb2 import XSpace
from xfleet.trace import TraceOptions, _sizes, convert_profile
from xfleet.xspace import decode_profile


def test_a_trace_past_the_limit_is_refused_and_the_tables_are_kept(tmp_path):
    put(tmp_path / "in/events.xplane.pb", odd_files.events_sharing_a_text(20_000))
    put(tmp_path / "in/kinds.xplane.pb", odd_files.kinds_sharing_a_text(5000))
    ran = xfleet("run", tmp_path / "in", "--output", out := tmp_path / "out", "--events")
    assert (ran.status, "it has no trace, since its events come to 2,000 MB" in ran.out) == (
        3,
        True,
    )
    assert query(out, "SELECT DISTINCT status, traces FROM files") == [("partial", [])]
    assert query(out, "SELECT count(*) FROM events") == [(0,)]
    assert query(out, "SELECT sum(occurrences) FROM ops GROUP BY host ORDER BY host") == [
        (20_000,),
        (5000,),
    ]
    assert sum(path.stat().st_size for path in out.rglob("*")) < 3e6
    assert "2 unchanged" in xfleet("run", tmp_path / "in", "--output", out, "--events").out


def test_fewer_of_those_events_are_written_whole_however_they_are_cut_up(monkeypatch):
    profile = decode_profile(odd_files.events_sharing_a_text(20_000))
    with pytest.raises(BadInputError, match="the limit for a file of its size"):
        convert_profile(profile).write(io.BytesIO())

    def written():
        convert_profile(profile, TraceOptions(max_events=50)).write(file := io.BytesIO())
        return file.getvalue()

    at_once = written()
    monkeypatch.setattr(_sizes, "_PIECE_BYTES", 250_000)
    assert written() != at_once
    assert gzip.decompress(written()) == gzip.decompress(at_once)
    assert gzip.decompress(at_once).count(odd_files.LONG_TEXT) == 50


@pytest.mark.parametrize("threads", [1, 3])
def test_past_the_limit_on_kinds_the_longest_keep_their_names_and_no_event_is_lost(
    monkeypatch, threads
):
    host = XSpace.FromString(odd_files.distinct_names(70_000)).planes[0]
    for event in host.lines[0].events[::1000]:
        event.duration_ps = 1500
    monkeypatch.setattr(limits, "KINDS", 70 * 16)
    monkeypatch.setattr(limits, "BYTES_A_KIND", 1 << 40)
    profile = decode_profile(space(host), threads=threads)
    convert_profile(profile).write(file := io.BytesIO())
    events = [e for e in json.loads(gzip.decompress(file.getvalue()))["traceEvents"] if "dur" in e]

    assert [event["name"] for event in events] == [
        "(other names)" if at % 1000 else f"request_{at + 1}" for at in range(70_000)
    ]
    (warning,) = profile.warnings
    assert "the 69,930 with the least time are all called (other names)" in warning
    assert sum(measure_profile(profile)["ops"]["self_ps"].to_pylist()) == 70_000 * 1000 + 70 * 500


def test_labels_count_as_kinds_and_unused_names_do_not(monkeypatch):
    monkeypatch.setattr(limits, "KINDS", 160)
    monkeypatch.setattr(limits, "BYTES_A_KIND", 1 << 40)
    host = XSpace.FromString(odd_files.distinct_names(500)).planes[0]
    del host.lines[0].events[3:]
    (unused,) = decode_profile(space(host)).planes
    assert unused.kinds.names == {"request_1", "request_2", "request_3"}

    host.stat_metadata[1].name = b"hlo_op"
    for at in range(500):
        added = host.lines[0].events.add(metadata_id=1, offset_ps=10**4 * (at + 1), duration_ps=at)
        added.stats.add(metadata_id=1, str_value=b"fusion.%d" % at)
    (labelled,) = decode_profile(space(host)).planes
    assert (len(labelled.kinds), labelled.unnamed_kinds) == (11, 493)


def test_past_the_limit_on_planes_the_trace_is_whole_and_nothing_is_measured(tmp_path):
    put(tmp_path / "in/few.xplane.pb", odd_files.many_planes(8))
    put(tmp_path / "in/many.xplane.pb", odd_files.many_planes(300))
    ran = xfleet("run", tmp_path / "in", "--output", out := tmp_path / "out")
    assert ran.status == 3
    assert "it has 300 planes with events, and the limit for a file of its size is 256" in ran.out
    assert query(out, "SELECT host, status, events, len(traces) FROM files ORDER BY host") == [
        ("few", "ok", 8, 1),
        ("many", "partial", 300, 1),
    ]
    assert query(out, "SELECT host, count(*) FROM ops GROUP BY host") == [("few", 8)]
    assert "many has too many planes to be measured" in xfleet("explain", out).out
