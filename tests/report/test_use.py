"""Working the page, by mouse and by keyboard."""

import contextlib
import shlex

import pytest
from playwright.sync_api import expect

from tests.support.commands import query, xfleet
from tests.support.jobs import LONG_KERNEL, ingest, write_run
from tests.support.pages import column, is_on_screen, said
from tests.support.traces import read_perfetto
from xfleet.words import ms


def test_a_finding_and_a_cell_give_a_command_that_works(opened, sample_output, tmp_path):
    def steps_written_by(command):
        words = [str(sample_output) if word == "." else word for word in shlex.split(command)]
        with contextlib.chdir(tmp_path):
            assert xfleet(*words[1:]).status == 0
        trace = read_perfetto((tmp_path / "timeline.pftrace").read_bytes())
        steps = (each for each in trace.events if each.tid == "Steps")
        return {(trace.processes[each.pid].split()[0], each.name) for each in steps}

    page = opened(sample_output, "slow-host")
    page.locator(".slow_host summary").click()
    ((step,),) = query(sample_output, "SELECT step FROM findings WHERE kind = 'slow_host'")
    command = page.inner_text(".slow_host pre:visible")
    assert ("worker-3", f"train {step}") in steps_written_by(command)
    page.locator(".shown .heat [data-host=worker-0] td").nth(2 + 7).click()
    steps = steps_written_by(page.inner_text(".command pre:visible"))
    assert {name for host, name in steps if host == "worker-0"} == {
        f"train {number}" for number in (106, 107, 108)
    }


def test_an_op_of_one_host_is_shown_as_that_and_tables_sort_by_keyboard(opened, tmp_path):
    write_run(tmp_path / "run", {"dot": 10, "add": 2}, late={"extra": 8}, noise=0)
    page = opened(ingest(tmp_path))
    ops = page.locator("table.ops")
    rows = dict(zip(column(ops, 1), column(ops, 2), strict=True))
    (extra,) = (name for name in rows if "extra" in name)
    assert (extra.endswith("only on host-0: 8.00 ms"), rows[extra]) == (True, "2.00 ms")
    assert "a mean over all 4, not a sum" in page.inner_text("main")

    ops.get_by_role("button", name="op").press("Enter")
    assert [name.split()[1] for name in column(ops, 1)] == ["add", "all-reduce.1", "dot", "extra"]
    page.keyboard.press("Tab")
    for first in ("dot", "add"):
        page.keyboard.press("Space")
        assert column(ops, 1)[0].split()[1] == first


def test_the_grid_is_one_tab_stop_and_the_arrows_reach_every_cell(opened, sample_output):
    page = opened(sample_output, "slow-host")
    heat = page.locator(".shown .heat")
    heat.get_by_role("button", name="waits").focus()
    for key in ("Tab", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    percent = heat.locator(":focus").inner_text()
    assert said(page, "#tip") == [
        f"worker-3, step 102: {percent}% of a step later than a typical peer"
    ]
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    command = page.inner_text(".command pre:visible")
    assert f"--hosts={column(heat, 1)[1]} " in command and command.endswith("--steps=101:103")

    for key in ("ArrowUp", "ArrowUp", "Enter", "Enter"):  # Sorts by that step, the earliest first.
        page.keyboard.press(key)
    assert column(heat, 1)[-1] == "worker-3"
    assert heat.locator("tbody [tabindex='0']").count() == 1


def test_charts_have_axes_and_give_values_on_hover_and_focus(opened, sample_output):
    page = opened(sample_output, "slow-host")
    for chart in page.locator(".shown :is(.chart, .budget-bar, .lanes)").all():
        assert chart.locator(".axis span").count() >= 2
        chart.locator(".mark[tabindex='0']").first.focus()
        expect(page.locator("#tip")).to_contain_text(
            "FLOP/s" if "FLOP" in chart.inner_text() else "ms"
        )

    ((input_ms,),) = query(
        sample_output, "SELECT cost_ms FROM budgets WHERE run = 'slow-host' AND activity = 'input'"
    )
    page.locator(".shown .budget-bar .c-input").hover()
    expect(page.locator("#tip")).to_contain_text(f"idle: input: {ms(input_ms)}")
    page.mouse.move(0, 0)
    page.locator(".shown .column").first.focus()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#tip")).to_contain_text("step 101: ")


def test_a_cut_name_can_be_unfolded_and_copied(opened, tmp_path):
    write_run(tmp_path / "run", {LONG_KERNEL: 10, "add": 2})
    page = opened(ingest(tmp_path))
    name = page.locator("table.ops .name")
    folded = name.bounding_box()["height"]
    name.press("Enter")
    assert name.bounding_box()["height"] > 5 * folded
    assert page.evaluate("getSelection().toString()") == LONG_KERNEL
    name.press("Enter")
    assert name.bounding_box()["height"] == folded

    assert LONG_KERNEL not in page.inner_text(".card.op .text")
    page.locator(".card.op").get_by_text("The whole name").click()
    page.locator(".card.op pre:visible").click()
    assert page.evaluate("getSelection().toString()").strip() == LONG_KERNEL


def test_the_search_works_by_keyboard_and_finds_ops_too(opened, sample_output):
    page = opened(sample_output)
    page.focus("#search")
    page.keyboard.type("worker-3")
    assert [each.partition(":")[0] for each in said(page, "#found li")] == [
        "worker-3 in baseline",
        "worker-3 in slow-host",
    ]
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert (said(page, "h2"), said(page, ":focus")) == (["slow-host"], ["worker-3"])
    assert is_on_screen(page.locator(":focus"))

    last = page.locator(".shown .ops tbody th").last
    page.fill("#search", last.get_attribute("data-value"))
    expect(last).to_be_hidden()
    page.locator("#found").get_by_text(f"{last.get_attribute('data-value')} in slow-host").click()
    assert is_on_screen(last)


@pytest.mark.parametrize("width", [390, 1280])
def test_back_returns_to_where_the_reader_was(opened, sample_output, width):
    page = opened(sample_output, "slow-host", width)
    page.locator(".shown .sections").get_by_text("Ops").click()
    page.locator(".shown table.ops").get_by_role("button", name="op").click()
    order = column(page.locator(".shown table.ops"), 1)
    page.evaluate("scrollBy(0, 123)")
    place = page.evaluate("scrollY")

    page.locator("#views").get_by_text("XLA modules").click()
    assert (said(page, "h2"), page.evaluate("scrollY")) == (["XLA modules"], 0)
    page.go_back()
    page.wait_for_function(f"() => scrollY === {place}")
    assert (said(page, "h2"), column(page.locator(".shown table.ops"), 1)) == (["slow-host"], order)
    page.reload()
    page.wait_for_function(f"() => Math.abs(scrollY - {place}) < 50")
    assert said(page, "h2") == ["slow-host"]
