"""Which findings the page opens with."""

from collections.abc import Sequence
from typing import NamedTuple

from xfleet.report._runs import Row, Run

_MOST_SHOWN = 4
_LEAST_SHARE_SHOWN = 0.02

Found = list[tuple[Run, Row]]


class Findings(NamedTuple):
    """Each list has the costliest first."""

    first: Found
    more: Found
    repeats: Found
    """What a later run of the same job has too. A job's history would be full of them."""
    doubts: Found


def sorted_findings(latest_first: Sequence[Run]) -> Findings:
    found = [(run, row) for run in latest_first for row in run.details["findings"]]
    latest_with = {_identity(run, row): run for run, row in reversed(found)}
    findings = Findings([], [], [], [])
    for run, row in sorted(found, key=lambda each: -(each[1]["cost_ms"] or 0)):
        if row["kind"] == "doubt":
            group = findings.doubts
        elif latest_with[_identity(run, row)] is not run:
            group = findings.repeats
        elif len(findings.first) >= _room_for(row):
            group = findings.more
        else:
            group = findings.first
        group.append((run, row))
    return findings


def _room_for(finding: Row) -> int:
    """It is folded away once so many are shown.

    A sick host is news whatever it costs, and one run must not crowd out the others' worst.
    """
    is_news = finding["kind"] == "memory" or finding["kind"].startswith("slow_")
    if is_news and finding["confidence"] == "firm":
        return 3 * _MOST_SHOWN
    if (finding["share"] or 0) < _LEAST_SHARE_SHOWN:
        return 1
    return 2 * _MOST_SHOWN if finding["rank"] == 1 else _MOST_SHOWN


def _identity(run: Run, finding: Row) -> tuple[object, ...]:
    about = finding["kind"], finding["cause"], finding["step_name"], *finding["hosts"]
    return run.about["job"] or run.name, *about
