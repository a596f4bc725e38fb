"""Traces in a real build of Perfetto."""

import re

import pytest

from tests.support.commands import put, xfleet
from tests.support.perfetto import load, offline_context, query
from tests.support.spaces import event, host, space
from tests.support.traces import read_perfetto, written
from tests.trace.test_oracles import PROFILES
from xfleet.readers import read_profile
from xfleet.trace import TraceOptions, convert_profile
from xfleet.xspace import decode_profile

REAL = [
    *(f"profiles/{name}/*.xplane.pb" for name in PROFILES),
    "fleet/**/slow-input/worker-2.xplane.pb",
    "fleets/jax-fsdp-a100/*.xplane.pb*",
    "kineto/dlrm-8rank/*.json*",
    "kineto/rocm/*.json*",
]
SLICES = "SELECT count(*), sum(dur), max(ts) FROM slice"
FAULTS = "SELECT name FROM stats WHERE value > 0 AND severity <> 'info'"


@pytest.fixture(scope="module")
def page(browser, viewer):
    with offline_context(browser, viewer) as context:
        page = context.new_page()
        page.goto(f"{viewer}#!/viewer")
        yield page


def test_it_shows_json_that_was_compressed_in_pieces(page, tmp_path):
    events = [event('naïve "op"', i * 2000, 1000, step=i) for i in range(40_000)]
    trace = written(convert_profile(decode_profile(space(host(*events)))), threads=2)
    load(page, put(tmp_path / "trace.json.gz", trace))
    shown = query(page, "SELECT count(*), name, max(ts) FROM slice")
    assert shown == [(40_000, 'naïve "op"', 79_998)]


@pytest.mark.slow
@pytest.mark.parametrize("pattern", REAL)
def test_its_slices_and_arrows_equal_ours(page, shared, tmp_path, pattern):
    profile = read_profile(min(shared.glob(pattern)))
    traces = convert_profile(profile, TraceOptions(format="perfetto"))
    load(page, put(tmp_path / "trace.pftrace.gz", data := written(traces)))

    ours = read_perfetto(data).events
    assert len(ours) >= traces.events > 0
    assert query(page, SLICES) == [(len(ours), sum(e.duration for e in ours), ours[-1].start)]
    arrows = sum(len(each.args.get("flows", ())) for each in ours) / 2
    assert query(page, "SELECT count(*) FROM flow") == [(arrows,)]
    assert query(page, FAULTS) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "events", "dropped"),
    [
        ("cases/viewer/rounding", 10, 5),
        ("cases/viewer/overlap", 2, 1),
        ("data/profiles/tpu-jax-inference", 25_817, 734),
    ],
)
def test_what_it_drops_of_json_is_said_and_can_be_had(
    page, shared, tmp_path, folder, events, dropped
):
    def shown(*flags):
        said = xfleet(
            "run", shared.parent / folder, "--output", tmp_path, "--no_report", *flags
        ).out
        load(page, next(tmp_path.rglob("*.trace.json.gz")))
        return query(page, SLICES)[0][0], re.findall(
            r"before v57 drop (\d+) event.*--spread_overlaps", said
        )

    assert shown() == (events - dropped, [str(dropped)])
    run = xfleet("sql", tmp_path, "SELECT run FROM runs", "--format=json").rows[0]["run"]
    xfleet("merge", tmp_path, "--run", run, "--to", merged := tmp_path / "merged.json")
    load(page, merged)
    assert query(page, SLICES)[0][0] == events
    assert shown("--spread_overlaps") == (events, [])
