"""The page, in a browser."""

import contextlib
import csv
import io
import re
import shlex
from pathlib import Path
from urllib.parse import unquote, urlparse

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import fleets
from tests.support.commands import SAMPLE_PROFILE, put, query, xfleet
from tests.support.jobs import ingest, noisy, write_run, write_steps
from tests.support.traces import read_perfetto
from xfleet.report import _page
from xfleet.report._text import Names

HOSTILE = "=1+1<img src=x onerror=alert(1)>\x1b[2J"


@pytest.fixture
def opened(browser):
    @contextlib.contextmanager
    def opening(output, width, options):
        with browser.new_context(viewport={"width": width, "height": 800}, **options) as context:
            page, requests, errors = context.new_page(), [], []
            page.on("request", lambda request: requests.append(request.url))
            page.on("pageerror", errors.append)
            page.goto(url := (output / "report.html").as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            for link in map(urlparse, page.evaluate("[...document.links].map(a => a.href)")):
                assert Path(unquote(link.path)).is_file()
            anchors = "[...document.links].filter(a => a.hash && !document.querySelector(a.hash))"
            assert page.evaluate(anchors) == []
            yield page
            assert (requests, errors) == ([url], [])

    with contextlib.ExitStack() as stack:
        yield lambda output, width=1100, **options: stack.enter_context(
            opening(output, width, options)
        )


def column(table, index):
    return table.locator(f"tbody tr:visible > :nth-child({index})").all_inner_texts()


def test_it_opens_with_the_costliest_findings_and_needs_no_script(opened, sample_output):
    page = opened(sample_output, java_script_enabled=False)
    stored = query(sample_output, "SELECT text FROM findings WHERE run = 'slow-host' ORDER BY rank")
    assert page.locator("#findings > .cards .text").all_inner_texts() == [t for (t,) in stored[:3]]
    assert page.locator("#findings .text").count() == len(query(sample_output, "FROM findings"))

    culprit, peer = page.locator(".slow_host .lane").all_inner_texts()
    expected = "worker-3 collectives 3.84 ms idle 59.6 ms, with 55.9 ms in load_batch"
    assert culprit.split() == expected.split()
    (waited,) = query(
        sample_output,
        f"SELECT blocked_ps / 1e9 FROM steps WHERE run = 'slow-host' AND step = 119 "
        f"AND host = '{peer.split()[0]}'",
    )
    assert float(peer.split()[2]) == pytest.approx(waited[0], abs=0.2)
    assert "a step: 63.3 ms" in page.locator(".host_bound figure").first.inner_text()


def test_a_finding_and_a_cell_give_a_command_that_works(opened, sample_output, tmp_path):
    def steps_written_by(command):
        words = [str(sample_output) if word == "." else word for word in shlex.split(command)]
        with contextlib.chdir(tmp_path):
            assert xfleet(*words[1:]).status == 0
        trace = read_perfetto((tmp_path / "timeline.pftrace").read_bytes())
        steps = (each for each in trace.events if each.tid == "Steps")
        return {(trace.processes[each.pid].split()[0], each.name) for each in steps}

    page = opened(sample_output)
    page.locator(".slow_host .text").click()
    assert ("worker-3", "train 119") in steps_written_by(page.inner_text(".slow_host pre:visible"))
    page.locator(".heat [data-host=worker-0] td").nth(2 + 7).click()
    steps = steps_written_by(page.inner_text(".command pre:visible"))
    assert {name for host, name in steps if host == "worker-0"} == {
        f"train {number}" for number in (106, 107, 108)
    }


def test_a_hiccup_does_not_hide_a_steady_straggler(opened, tmp_path):
    work = np.full((6, 20), 100.0)
    work[2] *= 1.08
    work[4, 11] *= 30
    fleets.write_run(tmp_path / "run", work, ops=2)
    page = opened(ingest(tmp_path))
    shaded = [page.locator(f"[data-host=host-000{n}] [class^=s]").count() for n in range(6)]
    assert shaded == [0, 0, 20, 0, 1, 0]
    assert page.locator("[data-host=host-0002] .s2").first.inner_text() == "7"  # Of 113 ms.


def test_an_op_of_one_host_is_shown_as_that_and_tables_sort(opened, tmp_path):
    write_run(tmp_path / "run", {"dot": 10, "add": 2}, late={"extra": 8}, noise=0)
    page = opened(ingest(tmp_path))
    ops = page.locator("table.ops")
    rows = {name: row for name, *row in zip(*(column(ops, n) for n in (1, 3, 5)), strict=True)}
    assert rows["extra"] == ["2.00 ms", "only host-0: 8.00 ms"]
    assert rows["dot"][0] == "10.0 ms"
    assert "a mean over all 4, not a sum" in page.inner_text("main")

    ops.get_by_text("op", exact=True).click()
    assert column(ops, 1) == ["add", "all-reduce.1", "dot", "extra"]
    for first in ("dot", "add"):
        ops.get_by_text("time a step").click()
        assert column(ops, 1)[0] == first


def test_an_odd_step_is_shown_beside_a_usual_one(opened, tmp_path):
    steps = noisy({"dot": 10}, 12, seed=0, noise=0)
    steps[7] = ("train", {"dot": 10, "save_checkpoint": 90})
    write_steps(tmp_path / "run", steps)
    page = opened(ingest(tmp_path))
    odd, usual = (
        text.split("\n") for text in page.locator(".outlier_step .lane").all_inner_texts()
    )
    assert odd[0] == "h, step 7"
    assert "idle 90.0 ms, all in save_checkpoint" in odd[1]
    assert usual[1] == "compute 10.0 ms"
    assert not [text for text in page.locator(".run th").all_inner_texts() if "host" in text]


def test_names_stay_text_and_a_rejected_file_is_called_that(opened, tmp_path):
    write_run(tmp_path / "<b>run #1 %20", {"dot": 10, HOSTILE: 5}, late={HOSTILE: 9})
    put(tmp_path / "<b>run #1 %20" / "'\"><i>.xplane.pb", b"")
    put(tmp_path / "empty/a.xplane.pb", b"")
    output = tmp_path / "out"
    assert "\x1b" not in xfleet("run", tmp_path, "--output", output, "--max_events=20").out

    page = opened(output, width=390)
    assert page.locator("img, h2 b, i:not([class], [style])").count() == 0
    for text in (HOSTILE, "<b>run #1 %20", "'\"><i>.xplane.pb", "dropped from the trace"):
        assert text in page.text_content("main")
    assert "Rejected: it is empty" in page.locator("#index tr", has_text="empty").inner_text()
    page.fill("#search", "<i>")
    assert "its file was rejected" in page.inner_text("#found")
    (row,) = csv.DictReader(io.StringIO(xfleet("stragglers", output, "--format=csv").out))
    assert row["cause"] == "'" + HOSTILE
    assert "\x1b" not in xfleet("stragglers", output).out


@given(st.lists(st.lists(st.sampled_from(["layers_" * 3, "a", "b", "<"]), max_size=9).map("".join)))
def test_names_are_whole_and_differ_where_they_are_cut(names):
    shorten = Names(names, 24)
    assert [shorten(name).striptags() for name in names] == names
    cut = '<span class="cut">'
    seen = {
        "…".join(p.partition("</span>")[2] for p in f"</span>{shorten(n)}".split(cut))
        for n in names
    }
    assert len(seen) == len(set(names))


def test_a_run_that_is_not_drawn_says_so_and_can_be(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(_page, "_MOST_RUNS_DRAWN", 1)
    for name in ("night1", "night2"):
        put(tmp_path / name / "h.xplane.pb", SAMPLE_PROFILE.read_bytes())
    output = ingest(tmp_path)
    page = opened(output)
    assert page.locator(".run h2").all_inner_texts() == ["night2"]
    assert "not drawn: xfleet report . --run=night1" in page.inner_text("#index")
    assert page.locator(".trend circle").count() == 2
    assert xfleet("report", output, "--run=night1").status == 0
    assert opened(output).locator(".run h2").all_inner_texts() == ["night1"]


@pytest.mark.slow
def test_any_of_a_thousand_hosts_can_be_found(opened, tmp_path):
    fleets.write_run(tmp_path / "big", fleets.work_times(0, 1000, 20, slow=777), ops=2)
    output = ingest(tmp_path)
    assert (output / "report.html").stat().st_size < 1_000_000
    page = opened(output)
    said = page.inner_text(".slow_host .text")
    ratio = re.match(r"host-0777 is a straggler.*: all its ops take ([\d.]+) ", said)[1]
    assert float(ratio) == pytest.approx(1.1, abs=0.02)
    assert "another worker has a hiccup that lasts longer. It is hidden: " in said
    heat = page.locator(".heat")
    assert (column(heat, 1)[0].strip(), len(column(heat, 1))) == ("host-0777", 12)
    page.fill("#search", "T-0123")
    assert [name.strip() for name in column(heat, 1)] == ["host-0123"]
    assert " of 1,000 by lateness" in page.inner_text("#found")


def test_all_kinds_of_real_profile_narrow_and_dark(opened, shared_output):
    page = opened(shared_output, width=390, color_scheme="dark")
    assert page.locator(".run").count() == query(shared_output, "SELECT count(*) FROM runs")[0][0]
    for text in ("worker-2 is a straggler: `load_batch`", "No host holds up healthy"):
        assert text in page.text_content("main")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 22, 29)"
    heights = "Math.max(...[...document.querySelectorAll('.ops tr')].map(tr => tr.offsetHeight))"
    assert page.evaluate(heights) < 30  # No name wraps.

    tpu = page.locator(".run", has=page.locator("h2", has_text="tpu-jax-inference"))
    assert "a mean over all 4, not a sum" in tpu.inner_text()
    assert tpu.locator(".roofline .rank").text_content() == "5, 6, 7"
    source = tpu.locator(".ops .name").first
    source.click()
    assert page.evaluate("getSelection().toString()").endswith(
        "some_user/host_offload_stress_test/host_offload_stress_test.py:29"
    )
