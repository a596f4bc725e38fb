"""The served page in a browser: timelines, live updates and what-if questions."""

import re
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect

from tests.support import perfetto
from tests.support.commands import query, xfleet
from tests.support.jobs import ingest, write_run
from tests.support.pages import column, is_on_screen, said, top_of
from tests.support.serving import serving
from xfleet.fleet import Fleet, what_if
from xfleet.report import _page
from xfleet.server import _site
from xfleet.words import ms

pytestmark = pytest.mark.slow

SELECTED = """SELECT host.name, slice.name, ts, dur FROM slice JOIN track ON track.id = track_id
    JOIN track AS host ON host.id = track.parent_id WHERE slice.id = {}"""
ON_SCREEN = """() => {
    const { start, duration } = app.trace.timeline.visibleWindow;
    const drawn = [...document.querySelectorAll(".pf-track__title")].map((t) => t.textContent);
    return [Number(start.integral), duration, drawn.join("|")];
}"""


@contextmanager
def reading(browser, output, viewer="http://127.0.0.1:1/", run=None, width=1280):
    viewport = {"width": width, "height": 800}
    with (
        serving(output, viewer) as server,
        perfetto.offline_context(browser, viewer, server.url, viewport=viewport) as context,
    ):
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(server.url)
        if run:
            page.locator("#views").get_by_text(run, exact=True).click()
        yield page
        assert [error for error in errors if server.url in (error.stack or "")] == []


def viewer_showing_tracks(page):
    frame = perfetto.viewer_in(page)
    frame.wait_for_selector(".pf-track__title:has-text('Steps')", timeout=60_000)
    return frame


def selected_in(page):
    """Its row and its name, and the titles of the rows from the top. It must be on screen."""
    frame = perfetto.viewer_in(page)
    frame.wait_for_function("window.app?.trace?.selection.selection.eventId !== undefined")
    frame.wait_for_selector(".pf-track__title", timeout=60_000)
    event = frame.evaluate("app.trace.selection.selection.eventId")
    ((row, name, ts, dur),) = perfetto.query(frame, SELECTED.format(event))
    start, length, drawn = frame.evaluate(ON_SCREEN)
    assert start <= ts + 1 and ts + dur - 1 <= start + length
    return row, name, dur / 1e6, drawn


def test_a_finding_opens_with_its_sentence_its_span_and_its_peer(browser, sample_output, viewer):
    with reading(browser, sample_output, viewer, "slow-host") as page:
        asked, root = [], page.url.partition("#")[0]
        page.context.on("request", lambda request: asked.append(request))
        page.wait_for_event("request")  # By which time it follows the folder.
        assert all(request.url.startswith(root) for request in asked)

        page.locator(".slow_host a.open").click()
        row, name, length_ms, drawn = selected_in(page)
        assert (row, name, round(length_ms)) == ("worker-3 python", "load_batch", 40)
        assert re.match(r"[^|]*Timeline.*?worker-3 python.*?worker-[012] python.*?Critical", drawn)
        assert perfetto.viewer_in(page).evaluate("app.embeddedMode")
        sentence = page.locator("#timeline .text")
        assert sentence.inner_text() == page.text_content(".slow_host .text").replace("`", "")
        assert is_on_screen(sentence)

        others = [each for each in asked if not each.url.startswith((root, "blob:"))]
        assert {
            each.frame.url.partition("#")[0] for each in others if not each.is_navigation_request()
        } == {viewer}
        assert not any(root.split("/")[-2] in f"{each.url} {each.headers}" for each in others)


@pytest.mark.parametrize(
    ("profiles", "card", "row", "name"),
    [
        ("pytorch/qwen-h100", ".op", "GPU:0", "aten::mul"),
        ("kineto/dlrm-8rank", ".sync", "thread", "aten::index"),
    ],
)
def test_the_row_that_matters_comes_first(
    browser, shared, viewer, tmp_path, profiles, card, row, name
):
    xfleet("run", shared / profiles, "--output", tmp_path, "--trace_format=none")
    with reading(browser, tmp_path, viewer) as page:
        page.locator(f".card{card} a.open").first.click()
        found_row, found_name, _, drawn = selected_in(page)
        assert (row in found_row, found_name) == (True, name)
        assert found_row in drawn.split("|")[1]


def test_a_timeline_has_an_address_and_escape_and_back_close_it(browser, sample_output, viewer):
    with reading(browser, sample_output, viewer, "slow-host") as page:
        cell = page.locator(".shown .heat [data-host=worker-0] td").nth(2 + 7)
        cell.scroll_into_view_if_needed()
        before = page.url, page.evaluate("scrollY")
        for leave in (
            lambda: page.keyboard.press("Escape"),
            lambda: page.evaluate("history.back()"),
            page.get_by_role("button", name="Close", exact=True).click,
        ):
            cell.click()
            frame, address = viewer_showing_tracks(page), page.url
            page.wait_for_timeout(300)  # For the page to notice Perfetto's entry in the history.
            start, length, _ = frame.evaluate(ON_SCREEN)
            inside = f"ts + 1000 >= {start} AND ts + dur - 1000 <= {start + length}"
            steps = f"SELECT DISTINCT name FROM slice WHERE name LIKE 'train %' AND {inside}"
            assert perfetto.query(frame, steps) == [("train 107",)]
            leave()
            expect(page).to_have_url(before[0])
            expect(page.locator("#timeline")).to_be_hidden()
            assert page.evaluate("scrollY") == before[1]

        cell.click()
        viewer_showing_tracks(page)
        page.reload()
        viewer_showing_tracks(page)
        page.keyboard.press("Escape")
        expect(page).to_have_url(before[0])
        page.wait_for_function(f"() => scrollY === {before[1]}")

        tab = page.context.new_page()
        tab.goto(address)
        expect(tab).to_have_title(re.compile(r"slow-host, step 107: worker-0 and worker-\d"))
        viewer_showing_tracks(tab)
        tab.keyboard.press("Escape")
        expect(tab.locator("#timeline")).to_be_hidden()
        assert said(tab, "h2") == ["slow-host"]


def test_a_timeline_opens_in_a_tab_too_and_offers_the_rest(
    browser, sample_output, viewer, monkeypatch
):
    def slices():
        return perfetto.query(viewer_showing_tracks(tab), "SELECT count(*) FROM slice")[0][0]

    monkeypatch.setattr(_site, "_EVENTS_AT_FIRST", 100)
    with reading(browser, sample_output, viewer, "slow-host") as page:
        with page.context.expect_page() as opening:
            page.locator(".slow_host a.open").click(modifiers=["ControlOrMeta"])
        tab = opening.value
        expect(page.locator("#timeline")).to_be_hidden()
        page.close()
        expect(tab.locator("#status")).to_contain_text("These are the longest 100 of")
        few = slices()
        tab.get_by_text("Load them all").click()
        expect(tab.locator("#status")).to_have_text(re.compile(r"^\d+ events"))
        expect(tab.locator("#whole")).to_be_hidden()
        assert slices() > few


def test_selecting_text_on_a_card_opens_nothing(browser, sample_output):
    with reading(browser, sample_output) as page:
        address = page.url
        page.locator(".shown .findings .text").first.dblclick(position={"x": 8, "y": 8})
        assert page.evaluate("getSelection().toString()").strip() == "No"
        assert (page.url, page.locator("#timeline").is_visible()) == (address, False)


def test_a_true_error_stays_and_only_a_silent_viewer_is_called_that(browser, sample_output):
    with reading(browser, sample_output) as page:
        root, status = page.url, page.locator("#status")
        page.clock.install()
        for wrong, why in [
            ("run=baseline&host=x", "baseline has no host x whose profile could be read"),
            ("run=baseline&step=x", "The step is not a whole number."),
            ("step=1", "The link names no run."),
        ]:
            page.goto(f"{root}#timeline?{wrong}")
            expect(status).to_have_text(f"There is no timeline: {why}")
            page.clock.run_for(20_000)
            assert status.inner_text() == f"There is no timeline: {why}"
        page.goto(f"{root}#timeline?run=baseline")
        expect(status).to_have_text("Waiting for the viewer…")
        page.clock.run_for(20_000)
        expect(status).to_contain_text("http://127.0.0.1:1 does not answer")


def test_a_stopped_server_is_announced_wherever_the_reader_is(browser, sample_output):
    with ExitStack() as running:
        server = running.enter_context(serving(sample_output))
        with perfetto.offline_context(browser, server.url) as context:
            page = context.new_page()
            page.goto(server.url)
            page.evaluate("scrollTo(0, 1e6)")
            running.close()
            expect(page.locator("#offline")).to_contain_text("The server does not answer")
            assert is_on_screen(page.locator("#offline"))
            for _ in range(2):
                page.locator(".shown .findings a.open").first.click()
                expect(page.locator("#status")).to_contain_text("The server does not answer")
                page.get_by_role("button", name="Close", exact=True).click()
                expect(page.locator("#timeline")).to_be_hidden()


def test_an_update_keeps_the_readers_place_and_says_what_is_new(browser, tmp_path):
    ops = {"dot": 10, "add": 2}
    write_run(tmp_path / "all", ops, hosts=6, steps=30, late={"extra": 5})
    (tmp_path / "logs/first").mkdir(parents=True)
    for host in range(1, 6):
        (tmp_path / f"all/host-{host}.xplane.pb").rename(
            tmp_path / f"logs/first/host-{host}.xplane.pb"
        )
    with reading(browser, ingest(tmp_path / "logs"), width=600) as page:
        heat = page.locator(".shown .heat")
        heat.get_by_role("button", name="worker").click(click_count=2)
        cell = heat.locator("[data-host=host-3] td").nth(20)
        cell.evaluate(
            "cell => { cell.tabIndex = 0; cell.focus(); cell.scrollIntoView({block: 'center'}) }"
        )

        def place():
            sideways = heat.evaluate("table => table.parentElement.scrollLeft")
            is_focused = cell.evaluate("cell => cell === document.activeElement")
            return said(page, "h2"), pytest.approx(top_of(cell), abs=1), sideways > 0, is_focused

        before, scrolled = (["first"], top_of(cell), True, True), page.evaluate("scrollY")
        assert place() == before
        (tmp_path / "all/host-0.xplane.pb").rename(tmp_path / "logs/first/host-0.xplane.pb")
        ingest(tmp_path / "logs")
        expect(page.locator("#news")).to_contain_text("There are new results for first.")
        assert said(page, ".headline .lead") == ["host-0 is a straggler, in `extra`"]
        assert column(heat, 1) == [f"host-{n}" for n in range(5, -1, -1)]
        assert place() == before and page.evaluate("scrollY") != scrolled

        write_run(tmp_path / "logs/second", ops, hosts=6)
        ingest(tmp_path / "logs")
        expect(page.locator("#news")).to_contain_text("New: second.")
        assert place() == before and is_on_screen(page.locator("#news"))
        page.locator("#news").get_by_text("Show").click()
        assert said(page, "h2") == ["second"]


def test_runs_that_are_not_drawn_have_addresses_and_are_no_news(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(_page, "_MOST_RUNS_DRAWN", 2)
    for number in range(4):
        write_run(tmp_path / f"night{number}", {"dot": 10 + number}, hosts=1, seed=number)
    with reading(browser, output := ingest(tmp_path)) as page:
        assert xfleet("forget", output, "--run=night2").status == 0
        expect(page.locator("#news span")).to_have_text("No longer in the folder: night2.")
        page.fill("#search", "night0")
        page.keyboard.press("Enter")
        for _ in range(2):
            expect(page.locator(".shown h2")).to_have_text("night0")
            page.reload()
        expect(page.locator(".shown h2")).to_have_text("night0")
        page.go_back()
        expect(page.locator(".shown h2")).to_have_text("night3")


def test_a_prediction_follows_the_folder(browser, tmp_path):
    write_run(tmp_path / "run", {"dot": 10}, noise=0)
    with reading(browser, ingest(tmp_path)) as page:
        page.locator(".ops tr", has_text="dot").locator(".what-if").click()
        expect(page.locator("#prediction")).to_contain_text("takes 6.00 ms instead of 11.0 ms")
        write_run(tmp_path / "run", {"dot": 20}, noise=0)
        ingest(tmp_path)
        expect(page.locator("#prediction")).to_contain_text("takes 11.0 ms instead of 21.0 ms")


def test_a_new_folder_is_served_until_a_job_fills_it(browser, tmp_path):
    with reading(browser, tmp_path / "out") as page:
        assert said(page, "h2") == ["Waiting for a job"]
        assert not (tmp_path / "out").exists()
        write_run(tmp_path / "first", {"dot": 10})
        ingest(tmp_path)
        expect(page.locator(".shown h2")).to_have_text("first")
        page.locator("table.ops").get_by_role("button", name="op").click()
        assert page.locator("table.ops [aria-sort=ascending]").count() == 1


def test_what_if_about_a_finding_an_op_and_both(browser, sample_output):
    def shows(**changes):
        (row,) = what_if(Fleet(sample_output), "slow-host", **changes).rows
        expect(page.locator("#prediction .lane").last).to_contain_text(ms(row.predicted_ms))
        return row

    with reading(browser, sample_output, run="slow-host") as page:
        page.locator(".slow_host .what-if").click()
        ((gain_ms,),) = query(
            sample_output, "SELECT gain_ms FROM findings WHERE kind = 'slow_host'"
        )
        assert shows(fix=["1"]).gain_ms == gain_ms
        assert is_on_screen(page.locator("#prediction"))

        page.locator(".shown .ops tr", has_text="all-reduce.2").locator(".what-if").click()
        assert shows(fix=["1"], scale={"all-reduce.2": 0.5}).gain_ms > gain_ms + 3
        page.locator("#changes-asked .remove").first.click()
        page.fill("#changes-asked [name=percent]", "200")
        assert shows(scale={"all-reduce.2": 2}).gain_ms < -7
        page.fill("#changes-asked [name=name]", "load_bach")
        expect(page.locator("#prediction")).to_contain_text("did you mean load_batch?")
        page.keyboard.press("Escape")
        expect(page.locator("#what-if")).to_be_hidden()


def test_what_if_about_a_scope(browser, shared, tmp_path):
    xfleet("run", shared / "pytorch/qwen-h100", "--output", tmp_path, "--trace_format=none")
    with reading(browser, tmp_path) as page:
        page.locator(".tree tr", has_text="Qwen2MLP").locator(".what-if").click()
        (row,) = what_if(Fleet(tmp_path), "latest", scale={"Qwen2MLP": 0.5}).rows
        assert row.gain_ms > 1
        expect(page.locator("#prediction .lane").last).to_contain_text(ms(row.predicted_ms))
