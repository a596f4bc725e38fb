import csv
import io
from pathlib import Path
from urllib.parse import unquote, urlparse

from benchmarks import fleets
from tests.support.commands import put, xfleet
from tests.support.jobs import ingest, write_run

HOSTILE = "=1+1<img src=x onerror=alert(1)>\x1b[2J"


def opened(browser, output):
    page = browser.new_page(viewport={"width": 1100, "height": 800})
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((output / "report.html").as_uri())
    assert requests == [page.url]
    assert page.evaluate("document.documentElement.scrollWidth") <= 1100
    for url in page.evaluate("[...document.links].map(link => link.href)"):
        assert Path(unquote(urlparse(url).path)).is_file()
    return page


def test_it_opens_with_the_findings(browser, sample_output):
    page = opened(browser, sample_output)
    first = page.locator("#findings li").first.inner_text()
    assert first.startswith("worker-3 holds up slow-host")
    assert first.endswith("load_batch.")
    rows = page.locator(".heat").first.locator("tbody tr")
    assert rows.first.locator("th").inner_text() == "worker-3"
    assert [row.locator(".s0, .s1, .s2").count() for row in rows.all()] == [0, 20, 20, 20]


def test_names_stay_text(browser, tmp_path):
    write_run(tmp_path / "<b>run #1 %20", {"dot": 10, HOSTILE: 5}, late={HOSTILE: 9})
    put(tmp_path / "<i>.xplane.pb", b"")
    output = tmp_path / "out"
    assert "\x1b" not in xfleet("run", tmp_path, "--output", output, "--max_events=20").out

    page = opened(browser, output)
    assert page.locator("img, #findings b, #findings i").count() == 0
    for text in (HOSTILE, "<b>run #1 %20", "<i>.xplane.pb", "0 bytes", "dropped from the trace"):
        assert text in page.locator("body").text_content()
    (row,) = csv.DictReader(io.StringIO(xfleet("stragglers", output, "--format=csv").out))
    assert row["cause"] == "'" + HOSTILE
    assert "\x1b" not in xfleet("stragglers", output).out


def test_a_thousand_hosts(browser, tmp_path):
    fleets.write_run(tmp_path / "big", fleets.work_times(0, 1000, 20, slow=777), ops=2)
    output = ingest(tmp_path)
    assert (output / "report.html").stat().st_size < 5_000_000
    page = opened(browser, output)
    assert (
        page.locator("#findings .alarm").all_inner_texts()[0].startswith("host-0777 holds up big")
    )
    assert page.locator(".heat tbody tr").count() == 24


def test_all_kinds_of_real_profile(browser, shared_output):
    assert xfleet("report", shared_output).status == 0
    text = opened(browser, shared_output).locator("#findings").inner_text()
    assert "worker-2 holds up slow-input" in text
    assert "No host holds up healthy" in text
