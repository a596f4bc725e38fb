"""Feeds mutated profiles to the kernel, and to each reader. `make fuzz` adds the sanitizers.

python -m tests.fuzz.target SECONDS [SEED]
"""

import random
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from tests.support import reference
from tests.support.commands import SAMPLES
from tests.support.formats import chunk, kineto, riegeli, span, varint
from tests.support.spaces import Opaque, event, line, plane, space
from tests.support.traces import read_json, read_perfetto, read_proto, written
from xfleet import BadInputError
from xfleet.measures import PROFILE_TABLES, Measures
from xfleet.nodes import node_hash
from xfleet.nodes._records import frame_record, split_records
from xfleet.nodes._scan import with_attrs_sorted
from xfleet.protos.node_pb2 import NodeDef
from xfleet.protos.xplane_pb2 import XSpace
from xfleet.readers._jax_json import read_jax_json
from xfleet.readers._kineto import read_kineto
from xfleet.readers._riegeli import read_riegeli
from xfleet.trace import TraceOptions, convert_profile
from xfleet.trace._sift import lines_within
from xfleet.trace._table import event_rows
from xfleet.xspace import _scan, decode_profile

EDGES = [0, 1, 2, 5, 127, 128, 2**31, 2**32 + 1, 2**62 - 1, 2**62, 2**63 - 1, 2**63, 2**64 - 1]
MAX_PS = 2**62 - 1


def seeds():
    op = {"hlo_op": "all-reduce.1", "hlo_module": "m", "program_id": 1}
    main = line(
        event("train", 0, 90, _r=1, step_num=1, group_id=0),
        event("load", 5, 20, text='é"\n' * 50, real=0.5, blob=Opaque(b"\xff"), unset=None),
        event("$f", 30, 9),
        event("cuLaunchKernel", 40, 1, correlation_id=7),
        event("train", 100, 90, _r=1, step_num=2, step_name="two"),
    )
    ops = [event("op", 10 * i, 15, run_id=i // 2, correlation_id=7, **op) for i in range(4)]
    cpu = plane("/host:CPU", main, line(*ops, id=2, name="tf_XLA"), constants={"op": {"a": 1}})
    cpu.lines[0].events[1].stats.add(metadata_id=1, ref_value=2)
    cpu.lines[1].events[0].num_occurrences = 3
    gpu = plane("/device:GPU:0", line(*ops, name="Stream #1"), stats={"profile_start_time": 10**18})
    tpu = plane(
        "/device:TPU:0",
        line(event("while", 0, 50, device_duration_ps=49), *ops, name="XLA Ops"),
        line(event("m(1)", 0, 50), name="XLA Modules"),
        line(event("0", 0, 50, group_id=0), name="Steps"),
    )
    return [space(cpu), space(gpu), space(tpu), space(cpu, gpu), space(tpu, cpu)]


def mutate(data, chance):
    """Mostly deep inside, fixing the lengths on the way out, so that the damage gets that far."""
    number = chance.choice([1, 3, 3, 4, 4, 5])
    for _ in range(4):
        positions = _scan.separate(memoryview(data), number)[0]
        if len(positions) and chance.random() < 0.85:
            body = _scan.body(memoryview(data), start := int(chance.choice(positions)))
            inner = mutate(data[body], chance)
            field = varint(number << 3 | 2) + varint(len(inner)) + inner
            return data[:start] + field * chance.choice([1] * 8 + [0, 3]) + data[body.stop :]
        number = chance.choice([1, 3, 4])
    at = chance.randrange(len(data) + 1)
    tag = chance.randrange(1, 12) << 3
    return chance.choice(
        [
            *[data + varint(tag) + varint(chance.choice(EDGES))] * 8,
            data + varint(tag | 1) + chance.randbytes(8),
            data + varint(tag | 2) + varint(at % 9) + chance.randbytes(at % 9),
            varint(tag | 3) + data[:at] + varint(tag | 4) + data[at:],
            data[:at] + chance.randbytes(1) + data[at + 1 :],
            data[:at] + chance.randbytes(chance.randrange(12)) + data[at:],
            data[:at],
        ]
    )


def build_every_table(profile):
    measures = Measures(profile)
    return [list(table.batches(measures)) for table in PROFILE_TABLES]


def check_riegeli(records, chance):
    options = {
        "codec": chance.choice(["brotli", "zstd", None]),
        "has_hashes": chance.random() < 0.5,
    }
    data = riegeli(*(chunk(record, **options) for record in records))
    with suppress(BadInputError):
        build_every_table(read_riegeli(mutate(data, chance) if chance.random() < 0.3 else data))


def check_json(chance):
    def odd():
        return chance.choice(
            [*EDGES, -1, -(2**70), 1e300, 1e-7, 0.0005, "7", "", "é", None, [{}, {}]]
        )

    events = [
        span("user_annotation", "ProfilerStep#1", 0, 50, step_num="1"),
        span("cpu_op", chance.choice(["record_param_comms", "aten::mm"]), 1, 9, dtype=odd()),
        span("cuda_runtime", "cudaLaunchKernel", 2, 1, correlation=7),
        span("kernel", "m(1)", 5, 9, pid=0, correlation=7, model_flops="9", long_name="%a = b(%c)"),
        {"ph": "M", "name": "process_name", "pid": 0, "args": {"name": "/device:TPU:0"}},
        {"ph": "M", "name": "thread_name", "pid": 0, "tid": 1, "args": {"name": "XLA Ops"}},
    ]
    for victim in chance.choices(events, k=chance.randrange(4)):
        fields = chance.choice([victim, victim, victim["args"]])
        fields[chance.choice([key for key in fields if key != "args"])] = odd()
    text = kineto(
        *events,
        baseTimeNanoseconds=odd(),
        deviceProperties=chance.choice([odd(), [{"id": 0, "name": odd()}]]),
    )
    text = mutate(text, chance) if chance.random() < 0.3 else text
    size = chance.randrange(1, 2000)
    with suppress(BadInputError):
        read = chance.choice([read_kineto, read_jax_json])
        profile = read(text[at : at + size] for at in range(0, len(text), size))
        read_json(written(convert_profile(profile)))
        build_every_table(profile)


def check_sifting(chance):
    times = [(chance.uniform(0, 99), chance.uniform(0, 20)) for _ in range(9)]
    lines = [b'{"ph":"X","ts":%.3f,"dur":%.3f},\n' % each for each in times]
    kept = lines_within(b"".join(lines), 40.5, 50.5)
    for text, (start, duration) in zip(lines, times, strict=True):
        distance = max(start - 50.5, 40.5 - start - duration)
        assert (text in kept) if distance <= 0 else (distance < 3 or text not in kept)
    damaged = mutate(b"".join(lines), chance)
    assert lines_within(damaged, 0, float("inf")) == damaged


def check(data, chance):
    """Returns whether protobuf accepts the bytes, in which case the kernel had to agree."""
    try:
        XSpace.FromString(data)
        expected = list(reference.events_of(data))
    except DecodeError:
        expected = None
    try:
        # In a block of its exact size, so that reading one byte too far is caught.
        profile = decode_profile(np.frombuffer(data, np.uint8).copy().data)
    except BadInputError:
        assert expected is None
        return False

    trace = read_proto(written(convert_profile(profile, TraceOptions(format="proto"))))
    trim = chance.choice(["earliest", "longest", "split"])
    steps = chance.choice([(), ((1, 2),)])
    options = TraceOptions(max_events=7, trim=trim, steps=steps, spread_overlaps=True)
    read_json(written(convert_profile(profile, options)))
    guided = read_perfetto(written(convert_profile(profile, TraceOptions(format="perfetto"))))
    assert len(guided.events) >= len(trace.events)
    build_every_table(profile)
    list(event_rows(profile))
    if expected is None:
        return False

    assert profile.damage is None
    # Exact times, unless the profile warns that they could not all be kept.
    has_times = not any("clamped" in w or "clock" in w for w in profile.warnings)
    has_times &= (
        len({abs(row[3]) > MAX_PS for row in expected}) == 1 and abs(profile.time_base_ns) < 2**62
    )
    base = profile.time_base_ns * 1000
    ours = [
        (e.name, sorted(e.args.items()), has_times and (e.start + base, e.duration))
        for e in trace.events
    ]
    theirs = [(row[2], sorted(row[5].items()), has_times and row[3:5]) for row in expected]
    assert sorted(ours) == sorted(theirs)
    return True


def check_node(record):
    def parsed(data):
        try:
            return NodeDef.FromString(data).SerializeToString(deterministic=True)
        except DecodeError:
            return None

    # Only unknown fields could be put in another order, and they are no part of a node.
    assert len(in_order := with_attrs_sorted(record)) == len(record)
    assert (parsed(record) and node_hash(record)) == (parsed(in_order) and node_hash(in_order))


def check_record_file(data):
    records, damage = split_records(data)
    whole = b"".join(map(frame_record, records))
    assert data.startswith(whole) and (damage is None) == (whole == data)


def fuzz(seed, keep_going):
    chance, corpus = random.Random(seed), seeds()
    records, _ = split_records(min((SAMPLES / "nodes").iterdir()).read_bytes())
    tried = accepted = 0
    while keep_going(tried):
        data, record = chance.choice(corpus), chance.choice(records)
        file = b"".join(map(frame_record, chance.sample(records, 2)))
        for _ in range(chance.randrange(1, 6)):
            data, record, file = (mutate(each, chance) for each in (data, record, file))
        try:
            accepted += check(data, chance)
            if tried % 2:
                check_riegeli([data, chance.choice(corpus)], chance)
            else:
                check_json(chance)
            check_sifting(chance)
            check_node(record)
            check_record_file(file)
        except Exception as error:
            error.add_note(f"the inputs were {data.hex()}, {record.hex()} and {file.hex()}")
            raise
        tried += 1
    return tried, accepted


if __name__ == "__main__":
    deadline = time.monotonic() + float(sys.argv[1])
    tried, accepted = fuzz(
        int(sys.argv[2]) if sys.argv[2:] else 0, lambda _: time.monotonic() < deadline
    )
    print(f"{tried:,} inputs, {accepted:,} of them valid, on {Path(_scan.__file__).parent}")
