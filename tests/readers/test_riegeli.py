import pytest

from tests.support.commands import put, query, xfleet
from tests.support.formats import chunk, riegeli
from tests.support.spaces import Opaque, event, host, line, plane, space
from tests.support.traces import read_json, written
from tests.support.waiting import eventually, files_in, watching
from xfleet import BadInputError
from xfleet.readers._riegeli import read_riegeli
from xfleet.trace import convert_profile
from xfleet.xspace import decode_profile

FIRST, SECOND = space(host(event("a", 0, 5, x=1))), space(host(event("b", 9, 5, y=2.5)))


def events_of(profile):
    return sorted(read_json(written(convert_profile(profile))).events, key=repr)


@pytest.mark.parametrize("name", ["jax-continuous/cpu-host", "tpu-five-records/tpu-host"])
def test_a_real_file_equals_the_xspace_beside_it(shared, tmp_path, name):
    outputs = []
    for suffix in ("pb", "riegeli"):
        path = shared / "riegeli" / f"{name}.xplane.{suffix}"
        output = tmp_path / suffix
        assert xfleet("run", path, "--output", output).status == 0
        (trace,) = output.rglob("*.trace.json.gz")
        views = ("ops", "all_steps", "all_step_ops", "devices", "modules", "findings")
        tables = [query(output, f"FROM {view} ORDER BY ALL") for view in views]
        outputs.append((sorted(read_json(trace.read_bytes()).events, key=repr), tables))
    assert outputs[0] == outputs[1]
    assert len(outputs[0][0]) > 800


def test_damage_that_brotli_would_not_notice_is_found_in_a_real_file(shared):
    data = bytearray((shared / "riegeli/tpu-five-records/tpu-host.xplane.riegeli").read_bytes())
    data[20_000] ^= 1
    assert "its hash does not match" in read_riegeli(bytes(data)).damage


@pytest.mark.parametrize("codec", ["brotli", "zstd", None])
@pytest.mark.parametrize("has_hashes", [True, False])
def test_records_with_ids_and_clocks_of_their_own_are_joined(codec, has_hashes):
    def source(*events, timestamp_ns=0, constants=None, **stats):
        result = plane(
            "/device:TPU:0",
            line(*events, timestamp_ns=timestamp_ns),
            constants=constants,
            stats=stats,
        )
        last = result.lines[0].events[-1]
        last.stats.add(metadata_id=1, ref_value=2)  # Whatever those two are in this record.
        return result

    padding = Opaque(bytes(range(256)) * 300)  # So that a block's header falls inside a chunk.
    one = source(event("op", 2000, 5, p=1, q="t"), constants={"op": {"c": 1}}, blob=padding)
    two = source(
        event("z", 0, 9, q=3), event("op", 0, 7), timestamp_ns=1, constants={"op": {"c": 2}}
    )
    records = space(one), space(), space(two)
    options = {"codec": codec, "has_hashes": has_hashes}

    joined = read_riegeli(riegeli(chunk(*records[:2], **options), chunk(records[2], **options)))

    apart = [each for record in records for each in events_of(decode_profile(record))]
    assert (events_of(joined), joined.damage) == (sorted(apart, key=repr), None)
    assert [(len(each.lines), each.start_ps.tolist()) for each in joined.planes] == [
        (1, [1000, 1000, 2000])
    ]


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("bad", "reason", "names"),
    [
        (chunk(FIRST)[:-3], "cut short", ["b"]),
        (flipped(chunk(FIRST), 60) + chunk(SECOND), "hash does not match", ["b", "b"]),
        (chunk(b"\x0a\x05x") + chunk(FIRST), "not an XSpace", ["a", "b"]),
    ],
)
def test_a_bad_chunk_costs_only_its_records(bad, reason, names):
    profile = read_riegeli(riegeli(chunk(SECOND), bad))
    assert reason in profile.damage
    assert f"byte offset {64 + len(chunk(SECOND))} " in profile.damage
    assert [each.name for each in events_of(profile)] == names


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (riegeli(chunk(FIRST, kind="t")), "transposed"),
        (riegeli(), "no records"),
        (riegeli(chunk(bytes(200 << 20))), "decompresses to over"),
    ],
    ids=["transposed", "empty", "bomb"],
)
def test_refusals(data, reason):
    with pytest.raises(BadInputError, match=reason):
        read_riegeli(data)


def test_a_file_that_grows_under_watch_counts_once(tmp_path):
    path, output = put(tmp_path / "logs/h.xplane.riegeli", riegeli(chunk(FIRST))), tmp_path / "out"
    with watching(tmp_path / "logs", "--output", output, "--no_report"):
        eventually(lambda: files_in(output))
        path.write_bytes(riegeli(chunk(FIRST), chunk(SECOND)))
        eventually(lambda: query(output, "SELECT events FROM files") == [(2,)])
    assert query(output, "SELECT host, name, occurrences FROM ops ORDER BY 2") == [
        ("h", "a", 1),
        ("h", "b", 1),
    ]
