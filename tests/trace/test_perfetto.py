"""What the format `perfetto` holds. test_viewer.py checks that the viewer reads the same."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from tests.support.spaces import US, Opaque, event, host, line, plane, space
from tests.support.traces import convert

ADDED = ("Steps", "XLA Modules", "XLA Ops", "Framework Name Scope")


def rows(trace, thread):
    return [(e.name, e.start // 1000, e.duration // 1000) for e in trace.events if e.tid == thread]


@given(st.lists(st.tuples(st.integers(0, 9000), st.integers(0, 5000)), min_size=1, max_size=30))
def test_every_event_keeps_both_its_ends_however_they_overlap(spans):
    events = [event(str(index), *span) for index, span in enumerate(spans)]
    trace = convert(space(host(*events)), format="perfetto")
    assert {e.name: (e.start, e.start + e.duration) for e in trace.events} == {
        str(index): ((start + 500) // 1000, (start + duration + 500) // 1000)
        for index, (start, duration) in enumerate(spans)
    }
    assert {each.tid for each in trace.events} == {"thread"}


def test_more_events_overlap_than_lanes_are_searched():
    events = [event("e", index * 1000, 2_000_000) for index in range(1200)]
    trace = convert(space(host(*events)), format="perfetto")
    assert [(e.start, e.duration) for e in trace.events] == [(i, 2000) for i in range(1200)]


def test_args_keep_their_types():
    stats = {"zero": 0, "below": -3, "real": 0.5, "text": "é" * 200, "blob": Opaque(b"\1")}
    its = plane("/host:CPU", line(event("e", **stats)), constants={"e": {"shared": 7}})
    (only,) = convert(space(its), format="perfetto").events
    assert only.args == stats | {"blob": "<opaque bytes>", "shared": "7"}


def gpu_job(*more_lines):
    """Two steps. In each, one launch runs two kernels of an op, and another runs one."""
    launches, kernels = [], []
    for step, at in enumerate([0, 100 * US]):
        launches += [
            event("train", at, 90 * US, step_num=step + 5),
            event("launch", at + US, US, correlation_id=2 * step),
            event("launch", at + 3 * US, US, correlation_id=2 * step + 1),
        ]
        for name, start, op, scope, launch in [
            ("split", 10, "dot.1", "layer/attn", 0),
            ("sum", 21, "dot.1", "layer/attn", 0),
            ("tanh", 40, "fusion.2", "layer/mlp", 1),
        ]:
            stats = {"hlo_op": op, "hlo_module": "jit_f", "tf_op": f"jit(f)/{scope}/op"}
            kernels.append(
                event(name, at + start * US, 10 * US, correlation_id=2 * step + launch, **stats)
            )
    device = plane("/device:GPU:0", line(*kernels, name="Stream #1"), *more_lines)
    return space(host(*launches), device)


def test_a_gpu_gets_rows_for_steps_modules_ops_and_scopes():
    trace = convert(gpu_job(), format="perfetto")
    assert rows(trace, "Steps") == [("train 5", 0, 90), ("train 6", 100, 90)]
    assert rows(trace, "XLA Modules") == [("jit_f", 10, 40), ("jit_f", 110, 40)]
    assert rows(trace, "XLA Ops")[:2] == [("dot.1", 10, 21), ("fusion.2", 40, 10)]
    scopes = rows(trace, "Framework Name Scope")
    assert scopes[:3] == [("layer", 10, 40), ("attn", 10, 21), ("mlp", 40, 10)]
    assert len(scopes) == 6
    assert {trace.processes[e.pid] for e in trace.events if e.tid in ADDED} == {"/device:GPU:0"}


def test_a_row_that_the_profile_has_is_not_added_and_others_follow_the_choice():
    own = line(event("theirs", 110 * US, 40 * US), id=2, name="TensorFlow Name Scope")
    trace = convert(gpu_job(own), format="perfetto", steps=((6, 6),))
    added = Counter(each.tid for each in trace.events if each.tid in ADDED)
    assert added == {"Steps": 1, "XLA Modules": 1, "XLA Ops": 2}


def test_an_arrow_leads_from_its_launch_to_each_kernel():
    events = convert(gpu_job(), format="perfetto").events
    ends = {}
    for each in events:
        for flow in each.args.get("flows", ()):
            ends.setdefault(flow, []).append((each.name, each.start // 1000))
    assert sorted(ends.values()) == [
        [("launch", at + launch), (kernel, at + start)]
        for at in (0, 100)
        for launch, kernel, start in [(1, "split", 10), (1, "sum", 21), (3, "tanh", 40)]
    ]
