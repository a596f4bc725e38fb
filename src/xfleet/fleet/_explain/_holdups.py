"""The findings on who holds the others up."""

from collections.abc import Iterator

from xfleet.fleet._explain._advice import advice
from xfleet.fleet._explain._finding import Finding
from xfleet.fleet._explain._outliers import outlier_steps
from xfleet.fleet._explain._summary import StepSummary
from xfleet.lockstep import Kind

_MOST_FINDINGS = 20


def holdups_and_outliers(summary: StepSummary) -> Iterator[Finding]:
    """A host's stalls may be both. They are then told as outliers, which says more of the cause."""
    stalled: set[str] = set()
    for finding in outlier_steps(summary):
        stalled.update(finding.hosts)
        yield finding
    for finding in holdups(summary):
        if not (finding.kind == Kind.STALLS and stalled.issuperset(finding.hosts)):
            yield finding


def holdups(summary: StepSummary) -> Iterator[Finding]:
    for verdict in summary.verdicts[:_MOST_FINDINGS]:
        yield Finding(
            kind=verdict.kind.value,
            cost_ms=verdict.cost_ms,
            hosts=verdict.hosts,
            device=verdict.device,
            cause=verdict.cause,
            step=verdict.step,
            confidence="firm" if verdict.is_firm else "tentative",
            text=verdict.text,
            advice=advice("hardware" if verdict.is_hardware else verdict.kind, summary.framework),
        )
