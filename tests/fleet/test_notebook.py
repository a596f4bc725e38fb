"""The answers in IPython, in a browser, and as data frames."""

import pytest
from IPython.core.formatters import DisplayFormatter

from tests.support.pages import said
from tests.support.perfetto import offline_context
from xfleet import UsageError
from xfleet.fleet import Fleet, diff_runs, explain_run, what_if
from xfleet.words import ms


@pytest.fixture(scope="module")
def answers(sample_output):
    fleet = Fleet(sample_output)
    return (
        explain_run(fleet, "slow-host"),
        diff_runs(fleet, "slow-host", "baseline"),
        what_if(fleet, "slow-host", scale={"load_batch": 0.5}),
    )


def test_they_display_as_cards_and_leave_the_notebook_as_it_is(answers, browser):
    explanation, diff, prediction = answers
    cells = (DisplayFormatter().format(answer)[0]["text/html"] for answer in answers)
    with offline_context(browser, "about:") as context:
        page = context.new_page()
        page.set_content("<h2 id=own class=card>Notes</h2>")
        style = "() => { const { font, border } = getComputedStyle(own); return [font, border] }"
        before = page.evaluate(style)
        page.evaluate("html => document.body.insertAdjacentHTML('beforeend', html)", "".join(cells))
        assert page.evaluate(style) == before

        assert said(page, ".headline .lead") == ["worker-3 is a straggler, in `load_batch`"]
        assert said(page, ".card .text") == [finding.text for finding in explanation.findings[:3]]
        assert page.locator(".slow_host").evaluate("e => getComputedStyle(e).borderRadius") == "8px"
        changed, predicted = said(page, ".card.faster")
        assert f"{diff.percent:+.1f}%" in changed and f"after {ms(diff.run_ms)}" in changed
        assert f"predicted {ms(prediction.rows[0].predicted_ms)}" in predicted


def test_they_convert_to_data_frames(answers):
    explanation, diff, prediction = answers
    findings = explanation.to_pandas()
    assert findings.gain_ms.tolist() == [finding.gain_ms for finding in explanation.findings]
    assert "fix" not in findings
    assert explanation.to_pandas("budget").share.sum() == pytest.approx(1, abs=1e-4)
    assert diff.to_pandas().growth_ms.sum() == pytest.approx(diff.run_ms - diff.baseline_ms, 1e-3)
    assert diff.to_pandas("steps").verdict.tolist() == ["faster"]
    assert prediction.to_pandas().predicted_ms[0] == prediction.rows[0].predicted_ms
    with pytest.raises(UsageError, match="there are: rows and steps"):
        diff.to_pandas("findings")
