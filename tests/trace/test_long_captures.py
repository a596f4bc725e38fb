import shutil
from collections import Counter
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.captures import read
from tests.support.commands import SAMPLE_PROFILE, query, xfleet
from tests.support.jobs import noisy, write_steps
from tests.support.spaces import event, host, line, plane, space
from tests.support.traces import convert, read_json, written
from xfleet.trace import TraceOptions, _trim, convert_profile
from xfleet.xspace import decode_profile

SPANS = st.lists(st.tuples(st.integers(0, 12), st.integers(1, 12)), min_size=1, max_size=20)
LIMITS = st.integers(1, 22)


def two_planes(spans):
    events = [event(str(index), *span) for index, span in enumerate(spans)]
    return space(host(*events[::2]), plane("/device:GPU:0", line(*events[1::2])))


@given(SPANS, LIMITS)
def test_earliest_and_longest(spans, limit):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_trim, "_CHUNK", 3)
        earliest = convert(two_planes(spans), max_events=limit)
        longest = convert(two_planes(spans), max_events=limit, trim="longest")

    starts = sorted(start for start, _ in spans)
    kept = [start for start in starts if start <= starts[:limit][-1]]
    assert sorted(event.start for event in earliest.events) == kept
    assert earliest.metadata.get("dropped_from_ps") == next(iter(starts[len(kept) :]), None)
    assert sorted(e.duration for e in longest.events) == sorted(d for _, d in spans)[-limit:]


def test_longest_spans_the_whole_capture_when_all_events_tie():
    trace = convert(
        space(host(*(event("e", i, 1) for i in range(101)))), max_events=3, trim="longest"
    )
    assert [event.start for event in trace.events] == [0, 50, 100]


@given(SPANS, LIMITS)
def test_the_parts_of_a_split_hold_every_event_once(spans, limit):
    data = two_planes(spans)
    traces = convert_profile(decode_profile(data), TraceOptions(max_events=limit, trim="split"))
    parts = [read_json(written(traces, part=part)) for part in range(traces.parts)]

    whole = convert(data)
    assert sorted(event for part in parts for event in part.events) == sorted(whole.events)
    assert all(0 < len(p.events) <= limit and p.threads == whole.threads for p in parts)
    starts = [start for part in parts for start in sorted(event.start for event in part.events)]
    assert (starts, traces.events_dropped) == (sorted(starts), 0)


def test_a_time_window_keeps_what_overlaps_it():
    spans = {
        "before": (0, 10),
        "into": (5, 10),
        "instant": (10, 0),
        "over": (0, 99),
        "after": (20, 1),
    }
    data = space(host(*(event(name, *span) for name, span in spans.items())))
    assert convert(data, window_ps=(10, 20)).names == ["into", "instant", "over"]
    assert convert(data, window_ps=(20, None)).names == ["over", "after"]


def test_selecting_from_the_command_line_leaves_the_tables_whole(tmp_path):
    def steps(*flags):
        assert xfleet("run", SAMPLE_PROFILE, "--output", tmp_path, *flags).status == 0
        assert query(tmp_path, "SELECT count(*) FROM steps") == [(20,)]
        trace = read_json((tmp_path / "traces/baseline/worker-0.trace.json.gz").read_bytes())
        return [int(event.args["step_num"]) for event in trace.events if event.name == "train"]

    assert steps("--steps=105:107") == [105, 106, 107]
    ((start,),) = query(tmp_path, "SELECT start_ps FROM steps WHERE step = 118")
    assert steps(f"--time_window={start / 1e9}ms:") == [118, 119]
    assert steps("--steps=5") == []
    assert "no events" in query(tmp_path, "SELECT warnings[1] FROM files")[0][0]


def with_a_stall_in(step):
    ops = {f"dot.{number}": 1 for number in range(9)}
    steps = noisy(ops, 40, 0)
    steps[step] = "train", ops | {"save_checkpoint": 200}
    return steps


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--trace_format=perfetto"],
        ["--trace_format=proto", "--trim=longest"],
        ["--trim=longest", "--spread_overlaps"],
    ],
)
def test_a_stall_that_trimming_drops_can_still_be_opened(tmp_path, flags):
    logs, output, merged = tmp_path / "logs", tmp_path / "out", tmp_path / "merged.json.gz"
    for run, step in {"late": 30, "astride": 10}.items():
        write_steps(logs / run, with_a_stall_in(step))
    assert (
        "stalled steps are in traces/late/h.stalls"
        in read(logs, output, "--max_events=105", *flags).out
    )
    shutil.rmtree(logs)

    for run, step in {"late": 30, "astride": 10}.items():
        ran = xfleet("merge", output, "--run", run, f"--steps={step}", "--to", merged)
        trace = read_json(merged.read_bytes())
        times = Counter((e.pid, e.tid, e.name, e.start // 10**6) for e in trace.events)
        assert (ran.status, "except in its stalled steps" in ran.err) == (0, True)
        assert {*(f"dot.{n}" for n in range(9)), "save_checkpoint"} < {*trace.names}
        assert ({*times.values()}, trace.names.count("save_checkpoint")) == ({1}, 1)


def test_only_a_stall_that_was_cut_gets_a_file_and_that_keeps_to_the_limit(tmp_path):
    def stalls(*flags):
        read(tmp_path / "logs", tmp_path / "out", *flags)
        return [read_json(path.read_bytes()) for path in tmp_path.glob("out/traces/*/*.stalls.*")]

    write_steps(tmp_path / "logs/early", with_a_stall_in(2))
    write_steps(tmp_path / "logs/late", with_a_stall_in(30))
    (trace,) = stalls("--max_events=100")
    assert [e.args["step_num"] for e in trace.events if e.name == "train"] == ["29", "30", "31"]
    for trace in stalls("--max_events=4"):
        assert (len(trace.events), "save_checkpoint" in trace.names) == (4, True)
    assert stalls("--max_events=100", "--steps=:20") == stalls() == []


def overlap(one, other):
    a, b = sorted([one, other], key=lambda event: event.start)
    return a[:2] == b[:2] and a.start < b.start < a.start + a.duration < b.start + b.duration


@given(SPANS)
def test_overlapping_events_can_be_spread_over_extra_threads(spans):
    plain, spread = (convert(two_planes(spans), spread_overlaps=flag) for flag in (False, True))
    assert {event.tid for event in plain.events} == {1}
    assert [event[2:] for event in spread.events] == [event[2:] for event in plain.events]
    assert not any(overlap(*pair) for pair in combinations(spread.events, 2))
    for before, after in zip(plain.events, spread.events, strict=True):
        assert after[:2] in spread.threads
        assert after.tid == 1 or any(overlap(before, other) for other in plain.events)
