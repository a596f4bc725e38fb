"""What the page says, in a browser."""

import csv
import io
import re
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import fleets
from tests.support.commands import ROOT, SAMPLE_PROFILE, put, query, xfleet
from tests.support.jobs import ingest, noisy, write_run, write_steps
from tests.support.pages import column, is_on_screen, said, top_of, words
from xfleet.measures import Activity
from xfleet.report import _page
from xfleet.report._templates import asset
from xfleet.report._text import Names
from xfleet.words import ms

HOSTILE = "=1+1<img src=x onerror=alert(1)>\x1b[2J\u202e"
ESCAPED = r"=1+1<img src=x onerror=alert(1)>\x1b[2J\u202e"
INTERNAL = r"host_bound|slow_(host|device|group|link)|outlier_step|\bthis:|\bNone\b|\bdoubt"


def read(tmp_path, *inputs):
    assert xfleet("run", *inputs, "--output", tmp_path / "out", "--trace_format=none").status == 0
    return tmp_path / "out"


@pytest.mark.parametrize("has_script", [True, False])
def test_it_opens_with_a_headline_and_shows_one_run_at_a_time(opened, sample_output, has_script):
    page = opened(sample_output, java_script_enabled=has_script)
    assert said(page, "h2") == ["baseline"]  # The latest.
    assert said(page, ".change")[0].startswith("faster A typical `train` step takes")

    page.locator("#views").get_by_text("slow-host").click()
    assert said(page, "h2") == ["slow-host"]
    ((overall_ms, top_gain_ms),) = query(
        sample_output, "SELECT overall_ms, top_gain_ms FROM step_kinds WHERE run = 'slow-host'"
    )
    stored = query(sample_output, "SELECT text, gain_ms FROM findings WHERE run = 'slow-host'")
    step, gain, first = said(page, ".headline > div")
    assert ms(overall_ms) in step and ms(stored[0][1]) in gain
    assert f"gains at most {ms(top_gain_ms)}." in said(page, ".findings > .quiet")[0]
    assert first.startswith("Fix first worker-3 is a straggler")
    assert is_on_screen(page.locator(".headline:visible"))
    assert said(page, ".findings .text") == [text for text, _ in stored[:3]]
    assert page.locator(".findings .text").count() == len(query(sample_output, "FROM findings"))


def test_a_straggler_is_drawn_beside_a_peer(opened, sample_output):
    page = opened(sample_output, "slow-host")
    culprit, peer = said(page, ".slow_host .lane")
    assert re.match(r"worker-3 collectives \S+ ms idle 40.\d ms, with 40.\d ms in load_b", culprit)
    ((waited,),) = query(
        sample_output,
        "SELECT blocked_ps / 1e9 FROM steps JOIN findings USING (run, step) "
        f"WHERE kind = 'slow_host' AND host = '{peer.split()[0]}'",
    )
    assert float(peer.split()[2]) == pytest.approx(waited, abs=0.2)


def test_the_budget_appears_once_with_a_colour_for_each_part(opened, shared, tmp_path):
    page = opened(read(tmp_path, shared / "kineto/dlrm-8rank"))
    (bar,) = page.locator(".bar:has(.c-dispatch)").all()
    colours = bar.locator("i").evaluate_all("all => all.map(i => getComputedStyle(i).background)")
    assert len(set(colours)) == len(colours) == len(column(page.locator(".budget table"), 1)) == 8

    classes = [f"c-{activity}".replace(" ", "-") for activity in Activity]
    rules = (re.search(rf"\.{name}\b[^{{]*\{{(.*?)\}}", asset("cards.css")) for name in classes)
    assert len({rule[1] for rule in rules}) == len(Activity)


def nights(folder, times, job="nightly", day=0):
    for night, dot_ms in enumerate(times):
        steps = noisy({"dot": dot_ms, "add": 20}, 12, seed=night, noise=0.002)
        write_steps(folder / job / f"night{night}", steps, 1_700_000_000 + day + 100 * night)


def heights_of_the_dots(page):
    plot = page.locator(".history .plot:visible").first
    tops = [top_of(dot) for dot in plot.locator(".dot").all()]
    return (max(tops) - np.array(tops)) / plot.bounding_box()["height"]


def test_a_drift_comes_at_the_top_with_its_cause_and_looks_like_one(opened, tmp_path):
    nights(tmp_path, np.linspace(80, 95, 8))
    page = opened(ingest(tmp_path))
    (drift,) = said(page, ".change")
    assert re.match(r"drifts slower .* drifts: it gets 2% slower .*: the cause is dot\.", drift)
    assert top_of(page.locator(".change:visible")) < top_of(page.locator(".findings:visible"))
    heights = heights_of_the_dots(page)
    assert np.all(np.diff(heights) > 0) and heights[-1] > 0.6
    assert {"100 ms", "110 ms", "night0"} <= {*said(page, ".history span")}


def test_a_drift_does_not_hide_a_large_regression_with_the_same_cause(opened, tmp_path):
    nights(tmp_path, [*np.linspace(80, 92, 20), 150])
    changes = said(opened(ingest(tmp_path)), ".change")
    assert re.match(r"slower .* in nightly/night20 against .*\(\+5\d\.\d%\): slower", changes[0])
    assert re.match(r"drifts slower .* to nightly/night19 \(11\d\.\d ms\)", changes[1])


def test_noise_looks_flat_and_another_jobs_regression_is_told_of(opened, tmp_path):
    nights(tmp_path, [80] * 4 + [100] * 4, job="older")
    nights(tmp_path, [80, 80.3, 79.8, 80.2, 79.9, 80], job="steady", day=1000)
    page = opened(ingest(tmp_path))
    assert said(page, "h2") == ["steady/night5"]
    (jump,) = said(page, ".change")
    assert re.match(
        r"slower older got (19.9|20.0)% slower with older/night4.*the cause is dot", jump
    )
    page.get_by_role("link", name="All runs").click()
    assert heights_of_the_dots(page).max() < 0.05


def test_modules_are_a_tree_with_time_and_efficiency(opened, shared, tmp_path):
    page = opened(output := read(tmp_path, shared / "pytorch/qwen-h100"))
    tree = page.locator(".tree")
    rows = dict(
        zip(column(tree, 1), zip(column(tree, 2), column(tree, 4), strict=True), strict=True)
    )
    ((mlp_ms,),) = query(
        output, r"SELECT sum(cost_ms) FROM scopes WHERE regexp_matches(scope, 'MLP_\d+$')"
    )
    assert rows["Qwen2MLP_* × 24"] == (ms(mlp_ms), "70%")  # noqa: RUF001
    tree.locator(".twig").nth(1).press("Enter")
    assert [name.split()[0] for name in column(tree, 1)] == [
        "Qwen2Model_0",
        "Qwen2DecoderLayer_*",
        "Qwen2RMSNorm_48",
    ]
    path = query(
        output, "SELECT name, sum(time_ms), part FROM critical_path GROUP BY ALL ORDER BY 2 DESC"
    )
    table = page.locator(".path table")
    assert (column(table, 1)[0].split()[0], column(table, 2)[0]) == (path[0][0], ms(path[0][1]))


def test_each_phase_of_serving_has_its_row_and_its_budget(opened, tmp_path):
    page = opened(read(tmp_path, ROOT / "tests/data/pytorch-jobs/serving/busy"))
    phases = page.locator(".kinds table")
    assert [column(phases, n) for n in (1, 2, 6)] == [
        ["decode", "prefill"],
        ["20", "5"],
        ["20,456", "23,084"],
    ]
    assert said(page, ".budget h3") == [f"Where the `{p}` step goes" for p in ("decode", "prefill")]


def assert_lateness_is_the_mean_of_the_cells(page):
    rows = page.locator(".heat [data-host]:visible").all()
    for row in rows:
        _, late, _, *cells = map(words, row.locator("> *").all_inner_texts())
        assert int(late.split()[-1][:-1]) == pytest.approx(np.mean([*map(int, cells)]), abs=1)
    assert rows


def test_a_worker_is_compared_with_its_own_stage(opened, shared, tmp_path):
    page = opened(output := read(tmp_path, shared / "fleets/long-last-stage"))
    rank = page.inner_text(".slow_group h4 small")
    assert f"Fix {rank} first, since its gain is what other" in xfleet("explain", output).out
    assert said(page, ".headline .lead") == ["The stage on rank-006 and rank-007 has too much work"]
    assert page.locator(".findings .card").first.get_attribute("class") == "card slow_group"
    stages = page.locator(".stages")
    assert column(stages, 1) == [
        f"Stage {n + 1} rank-00{2 * n} and rank-00{2 * n + 1}" for n in range(4)
    ]
    assert column(stages, 4) == ["63%", "63%", "63%", "100%"]
    last = page.locator(".heat tbody").last
    assert last.locator(".group th").inner_text() == "Stage 4"
    assert page.locator(".heat td[class^=s]").count() == 0
    command = last.locator("[data-host=rank-007]").get_attribute("data-open")
    assert "--hosts=rank-007 --hosts=rank-006" in command
    assert_lateness_is_the_mean_of_the_cells(page)


def test_a_hiccup_does_not_hide_a_steady_straggler(opened, tmp_path):
    work = np.full((6, 20), 100.0)
    work[2] *= 1.08
    work[4, 11] *= 30
    fleets.write_run(tmp_path / "run", work, ops=2)
    page = opened(ingest(tmp_path))
    shaded = [page.locator(f"[data-host=host-000{n}] [class^=s]").count() for n in range(6)]
    assert shaded == [0, 0, 20, 0, 1, 0]
    assert page.locator("[data-host=host-0002] .s2").first.inner_text() == "7"  # Of 113 ms.


def test_late_by_agrees_with_its_row_when_all_are_late_in_turn(opened, tmp_path):
    work = np.full((4, 20), 100.0)
    work[np.arange(20) % 4, np.arange(20)] = 160
    fleets.write_run(tmp_path / "run", work, ops=2)
    page = opened(ingest(tmp_path))
    assert column(page.locator(".heat"), 2) == ["15.0 ms 9%"] * 4
    assert_lateness_is_the_mean_of_the_cells(page)


def test_an_odd_step_is_shown_beside_a_usual_one(opened, tmp_path):
    steps = noisy({"dot": 10}, 12, seed=0, noise=0)
    steps[7] = ("train", {"dot": 10, "save_checkpoint": 90})
    write_steps(tmp_path / "run", steps)
    page = opened(ingest(tmp_path))
    odd, usual = said(page, ".outlier_step .lane")
    assert odd.startswith("h, step 7") and "idle 90.0 ms, all in save_checkpoint" in odd
    assert "compute 10.0 ms" in usual and "idle" not in usual
    assert said(page, ".sections a") == [
        "Summary",
        "What to fix",
        "Budget",
        "Critical path",
        "Steps",
        "Ops",
    ]


def test_names_stay_text_and_a_rejected_file_is_called_that(opened, tmp_path):
    run = tmp_path / "<b>run #1 %20\x07"
    write_run(run, {"dot": 10, HOSTILE: 5}, late={HOSTILE: 9})
    put(run / "'\"><i>.xplane.pb", b"")
    put(tmp_path / "empty/a.xplane.pb", b"")
    output = tmp_path / "out"
    assert "\x1b" not in xfleet("run", tmp_path, "--output", output, "--max_events=20").out

    page = opened(output, width=390)
    assert page.locator("img, h2 b, i:not([class], [style])").count() == 0
    for text in (ESCAPED, r"<b>run #1 %20\x07", "'\"><i>.xplane.pb", "dropped from the trace"):
        assert text in page.text_content("main")
    assert not re.search("[\x1b\x07\u202e]", (output / "report.html").read_text())
    assert "Rejected: it is empty" in page.locator("#index tr", has_text="empty").text_content()
    page.fill("#search", "<i>")
    assert "its file was rejected" in page.inner_text("#found")
    (row,) = csv.DictReader(io.StringIO(xfleet("stragglers", output, "--format=csv").out))
    assert row["cause"] == "'" + ESCAPED


PIECES = ["layers_" * 3, "a", "b", "<", "/", "void at::kernel<", ">(int*)"]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=9).map("".join)))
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
    assert page.locator(".run h2").all_text_contents() == ["night2"]
    assert "To draw it: xfleet report . --run=night1" in page.text_content("#index")
    assert xfleet("report", output, "--run=night1").status == 0
    assert opened(output).locator(".run h2").all_text_contents() == ["night1"]


def test_a_run_that_cannot_be_explained_still_has_its_step_time(opened, shared, tmp_path):
    page = opened(read(tmp_path, shared.parent / "cases/steps/no-device-events"))
    step, gain, first = said(page, ".headline > div")
    assert "10.0 ms" in step and "Not known" in gain and first.startswith("Fix first Cannot tell")
    assert "What to fix" not in page.inner_text("main")


def test_a_folder_with_no_readable_profile_says_why(opened, tmp_path):
    put(tmp_path / "logs/a.xplane.pb", b"")
    xfleet("run", tmp_path / "logs", "--output", tmp_path / "out")
    shutil.rmtree(tmp_path / "logs")
    shown = words(opened(tmp_path / "out").inner_text("main"))
    assert "No profile could be read." in shown and "Rejected: it is empty" in shown


@pytest.mark.slow
def test_any_of_a_thousand_hosts_can_be_found(opened, tmp_path):
    fleets.write_run(tmp_path / "big", fleets.work_times(0, 1000, 20, slow=777), ops=2)
    output = ingest(tmp_path)
    assert (output / "report.html").stat().st_size < 1_000_000
    page = opened(output)
    assert said(page, ".headline .lead") == ["The work is uneven"]
    sentence = page.inner_text(".slow_host .text")
    ratio = re.match(r"host-0777 is a straggler.*: all its ops take ([\d.]+) ", sentence)[1]
    assert float(ratio) == pytest.approx(1.1, abs=0.02)
    assert "another worker has a hiccup that lasts longer. It is hidden: " in sentence
    hosts = column(page.locator(".heat"), 1)
    assert (hosts[0], len(hosts)) == ("host-0777", 12)
    page.fill("#search", "T-0123")
    assert " of 1,000 by lateness" in page.inner_text("#found")
    page.keyboard.press("Enter")
    assert is_on_screen(page.locator("[data-host=host-0123] th"))


NUMBERS_OUT_OF_VIEW = """() => [...document.querySelectorAll(".shown table:not(.heat) td.n")]
    .filter((cell) => cell.getBoundingClientRect().right > innerWidth).length"""


@pytest.mark.parametrize(("width", "scheme"), [(390, "dark"), (1280, "light")])
def test_all_kinds_of_real_profile(opened, shared_output, width, scheme):
    page = opened(shared_output, width=width, color_scheme=scheme)
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert background == {"dark": "rgb(17, 21, 28)", "light": "rgb(246, 247, 249)"}[scheme]
    for (run,) in query(shared_output, "SELECT run FROM runs"):
        page.locator("#views").get_by_text(run, exact=True).click()
        assert said(page, "h2") == [run]
        row = page.locator(f"#index [data-title='{run}'] .words")
        assert row.text_content().startswith(page.text_content(".shown .lead")), run
        assert not re.search(INTERNAL, page.inner_text("body")), run
        assert page.evaluate(NUMBERS_OUT_OF_VIEW) == 0, run
        size = page.evaluate("[document.documentElement.scrollWidth, document.body.scrollHeight]")
        assert size[0] <= width and size[1] < 9000, run
        empty = ".shown section:not(:has(table, .card, .plot, .lane, details))"
        assert page.locator(empty).count() == 0, run
        page.evaluate("scrollTo(0, 1e6)")
        assert is_on_screen(page.locator("#views [aria-current]"))
        assert is_on_screen(page.locator(".shown .sections [aria-current]")) or width < 900

    for text in ("worker-2 is a straggler: `load_batch`", "No host holds up healthy"):
        assert text in page.text_content("main")
    tpu = page.locator(".run", has=page.locator("h2", has_text="tpu-jax-inference"))
    assert "a mean over all 4, not a sum" in tpu.text_content()
    assert tpu.locator(".roofline .ranks").text_content() == "5, 6, 7"
