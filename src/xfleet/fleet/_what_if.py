"""The user's own questions to a run's stored replay."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from xfleet import UsageError, XfleetError, analysis, wording
from xfleet.analysis import Change, Finding, RunGraph, Scenario, Selection
from xfleet.fleet._answer import Answer
from xfleet.fleet._fleet import Fleet, results_of
from xfleet.measures import NOT_STEPS, Role
from xfleet.results import STEP_KINDS, Results
from xfleet.typed_files import suggestion
from xfleet.words import escaped, listed


@dataclass(frozen=True)
class PredictedStep:
    """One kind of step after some changes. Times are in milliseconds."""

    step_name: str
    """The kind of step."""
    overall_ms: float
    """Its overall step as it was recorded."""
    predicted_ms: float | None = None
    """That step with the changes. None if the replay does not fit the real step."""
    gain_ms: float | None = None
    """The most that they gain, if nothing else changes. Negative if they slow it down."""
    next_bound: str | None = None
    """What the step then waits on most, as in `host: load_batch`."""
    replay_error: float | None = None
    """How far a replay with typical latencies is off the real step, as a share of it."""


@dataclass(frozen=True)
class WhatIf(Answer):
    """What a run's steps would take after some changes."""

    run: str
    """The run's full name."""
    rows: list[PredictedStep]
    """One for each kind of step, the main one first."""
    findings: list[str]
    """The same in sentences, with what limits each answer."""

    _cards = "prediction"
    _tables = (("rows", PredictedStep),)


def what_if(
    fleet: Fleet,
    run: str,
    *,
    scale: Mapping[str, float] | None = None,
    no_sync: Sequence[str] = (),
    background: Sequence[str] = (),
    fix: Sequence[str | int] = (),
    hosts: Sequence[str] = (),
    step: str | None = None,
) -> WhatIf:
    """Replays a run's steps with some changes, all at once.

    A name is a glob on ops, kernels, collectives, scopes and annotations, or one of `kernels`,
    `collectives` and `host`.

    Args:
        fleet: An output folder.
        run: A run's name, a prefix that only it has, or `latest`.
        scale: By name, what its time is multiplied by: 0.5 is twice as fast, and 0 is gone.
        no_sync: Names in which the host no longer waits for the device.
        background: Names of host work that runs beside the step, and bounds it by its own rate.
        fix: Findings of the run that are fixed, each by its `id` or its rank.
        hosts: Change the named work only on these hosts.
        step: Predict only this kind of step.

    Returns:
        What `xfleet whatif` prints.

    Raises:
        XfleetError: There is no such run, host, step or priced finding, or a name matches nothing.
    """
    no_sync, background, hosts = (
        [n] if isinstance(n, str) else n for n in (no_sync, background, hosts)
    )
    fix = [fix] if isinstance(fix, str | int) else fix
    if hosts and fix and not (scale or no_sync or background):
        raise UsageError("--hosts is for named work: a finding's fix has its own hosts")
    if not (scale or no_sync or background or fix):
        raise UsageError("name a change: --scale, --no_sync, --background or --fix")
    changes = [*_changes(scale or {}, no_sync, background, hosts)]
    results = results_of(fleet)
    name = results.resolve(run)
    known = [str(entry.host) for entry in results.profiles[name]]
    if unknown := [host for host in hosts if host not in known]:
        raise XfleetError(f"{name} has no host {unknown[0]}{suggestion(unknown[0], known)}")
    kinds, stored = _kinds(results, name, step), results.replayable(name)
    if not stored:
        rows = [PredictedStep(*kind) for kind in kinds.items()]
        return WhatIf(name, rows, [wording.why_no_prediction(kind, None) for kind in kinds])

    baseline, graph = Scenario(stored.graph), stored.graph
    for change in changes:
        if not baseline.matches(change):
            raise XfleetError(_no_match(graph, name, change))
    fixed = [*{f.id: f for f in _findings(results, name, fix, stored.fixes)}.values()]
    fixes = [change for finding in fixed for change in stored.fixes[finding.id].changes]
    changed, rows, sentences = Scenario(graph, [*fixes, *changes]), [], []
    for kind, overall_ms in kinds.items():
        replayed = graph.kinds.get(kind)
        if not (replayed and replayed.fits):
            rows.append(PredictedStep(kind, overall_ms, replay_error=replayed and replayed.error))
            sentences.append(wording.why_no_prediction(kind, replayed))
            continue
        found = changed.against(baseline, kind)
        if not changes and [finding.step_name for finding in fixed] == [kind]:
            # The finding's own figure. It may come from the replay of the workers' totals.
            found = found._replace(gain_ms=fixed[0].gain_ms or 0)
        predicted_ms, bound = (
            round(overall_ms - found.gain_ms, 6),
            wording.bound_called(found.next_bound),
        )
        rows.append(
            PredictedStep(kind, overall_ms, predicted_ms, found.gain_ms, bound, replayed.error)
        )
        sentences += wording.prediction_sentences(kind, replayed, found, graph.has_launches)
    return WhatIf(name, rows, [*map(escaped, dict.fromkeys(sentences))])


def _changes(
    scale: Mapping[str, float],
    no_sync: Sequence[str],
    background: Sequence[str],
    hosts: Sequence[str],
) -> Iterator[Change]:
    for name, factor in scale.items():
        if not 0 <= factor < math.inf:
            raise UsageError(f"the factor of {name} must be 0 or more, not {factor}")
        yield Change(Selection(name=name), factor, hosts=hosts)
    yield from (Change(Selection([Role.WAIT], name=name), hosts=hosts) for name in no_sync)
    yield from (Change(Selection(name=n), hosts=hosts, is_background=True) for n in background)


def _findings(
    results: Results, run: str, wanted: Sequence[str | int], replayed: Collection[str]
) -> Iterator[Finding]:
    findings = results.findings([run])[run] if wanted else []
    for key in map(str, wanted):
        if not (found := next((f for f in findings if key in (f.id, str(f.rank))), None)):
            raise XfleetError(f"{run} has no finding {key}: give an id or a rank from `explain`")
        if found.id not in replayed:
            raise XfleetError(f"the replay cannot price finding {found.rank} of {run}")
        yield found


def _kinds(results: Results, run: str, step: str | None) -> dict[str, float]:
    """With the overall step of each. A whole capture is one only where it stands for the run."""
    explained = {part.step_name for part in results.budgets([run])[run]}
    rows = results.rows(STEP_KINDS, [run])[run]
    kinds = {row["step_name"]: row["overall_ms"] for row in rows}
    kinds = {name: ms for name, ms in kinds.items() if name in explained or name not in NOT_STEPS}
    if not kinds:
        raise XfleetError(f"{run} has no steps and no ops, so there is nothing to replay")
    if step is not None and step not in kinds:
        raise XfleetError(f"{run} has no step {step}; it has {listed(list(kinds))}")
    return kinds if step is None else {step: kinds[step]}


def _no_match(graph: RunGraph, run: str, change: Change) -> str:
    name, where = str(change.selection.name), f" on {listed(change.hosts)}" if change.hosts else ""
    waits, works = analysis.names_in(graph)
    if change.selection.parts:
        known = f"; it waits in {listed(waits)}" if waits else ""
        return f"the host has no sync in {name}{where} in the replayed steps of {run}{known}"
    what = "host work" if change.is_background else "work"
    hint = (
        "; it is a sync, so try --no_sync"
        if name in waits and name not in works
        else suggestion(name, set(works) - {name})
    )
    return f"{name} matches no {what}{where} in the replayed steps of {run}{hint}"
