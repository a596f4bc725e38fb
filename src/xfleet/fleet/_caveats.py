"""Reasons to doubt what a run's steps say."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xfleet.fleet._kinds import StepKind
from xfleet.fleet._run_data import RunData
from xfleet.measures import EXECUTIONS, OUTSIDE_STEPS, RUNS_AHEAD
from xfleet.words import listed

_DOUBTS = "SELECT run, host, problem, is_grave FROM doubts ORDER BY host, problem"
_FRAMEWORKS = "SELECT run, min(framework) AS framework FROM stored.devices GROUP BY run"
# Against the ops of the same planes, since a host may run far more than its devices do.
_SHARES_IN_STEPS = """
    WITH times AS (
        SELECT run, host, device, role, self_ps AS inside, 0 AS total FROM stored.step_ops
        UNION ALL SELECT run, host, device, role, self_ps, 0 FROM stored.other_step_ops
        UNION ALL SELECT run, host, device, role, 0, self_ps FROM stored.ops
    )
    SELECT run, sum(inside) / sum(total) AS share
    FROM times SEMI JOIN counted USING (run, host, device)
    WHERE role IN ('compute', 'collective') GROUP BY run HAVING sum(total) > 0
"""

HOW_TO_MARK_STEPS = {
    "jax": "Wrap each step in `jax.profiler.StepTraceAnnotation`.",
    "keras": "Profile with the TensorBoard callback, or wrap each step in "
    "`tf.profiler.experimental.Trace`.",
    "tensorflow": "Wrap each step in `tf.profiler.experimental.Trace`.",
    "pytorch": "Call the profiler's `step()` after each step.",
    None: "Mark each step for the profiler, with its number.",
}
_HOW_TO_WAIT = {
    "jax": "If the host runs ahead, end each step with `block_until_ready`.",
    None: "If the host runs ahead, fetch a result at the end of each step.",
}


class Caveat(NamedTuple):
    text: str
    advice: str
    hosts: Sequence[str] = ()
    unproven_share: float = 0
    """How much of the step a straggler could cost, for all that the run shows."""


def framework_of(run: RunData) -> str | None:
    return next((row["framework"] for row in run.rows(_FRAMEWORKS)), None)


def caveats(run: RunData, kind: StepKind | None) -> Iterator[Caveat]:
    yield from _faulty_profiles(run)
    if kind is None or kind.is_doubted:
        return
    framework = framework_of(run)
    if kind.source == EXECUTIONS:
        joining = ", which is right only if all hosts began to record at the same one"
        yield Caveat(
            f"{run.name} has no step markers: executions of `{kind.name}` stand in for steps"
            f"{joining if kind.hosts > 1 else ''}.",
            HOW_TO_MARK_STEPS[framework],
        )
    elif runs_ahead(run):
        share = next((row["share"] for row in run.rows(_SHARES_IN_STEPS)), 0)
        yield Caveat(
            f"The steps of {run.name} hold only {share:.0%} of its op time, "
            "so their times may mislead.",
            _HOW_TO_WAIT.get(framework, _HOW_TO_WAIT[None]),
            unproven_share=math.inf,
        )


def runs_ahead(run: RunData) -> bool:
    """Whether most of some host's ops come after its marked steps."""
    return any(row["problem"] == RUNS_AHEAD for row in run.rows(_DOUBTS))


def doubted_hosts(run: RunData) -> set[str]:
    return {row["host"] for row in run.rows(_DOUBTS) if row["is_grave"]}


def _faulty_profiles(run: RunData) -> Iterator[Caveat]:
    hosts: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for row in run.rows(_DOUBTS):
        if row["problem"] != RUNS_AHEAD:
            hosts[row["problem"], row["is_grave"]].append(row["host"])
    for (problem, is_grave), some in hosts.items():
        who = some[0] if len(some) == 1 else f"each of {listed(some)}"
        outcome = f" No verdict rests on {'them' if some[1:] else 'it'}." if is_grave else ""
        advice = "Record again, with fewer steps." if "lost" in problem else "Record again."
        if "no op" in problem:
            advice = "Check that the job uses its devices, and that the profiler may trace them."
        if problem.endswith(OUTSIDE_STEPS):
            advice = "If that recurs, record steps on both sides of it to see what it costs."
        yield Caveat(
            f"In {run.name}, {who} {problem}.{outcome}", advice, some, math.inf if is_grave else 0
        )
