"""What a history keeps of each run, and which runs are one job."""

import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any, NamedTuple

from xfleet import thresholds
from xfleet.analysis._explain import explain
from xfleet.analysis._op_times import op_times
from xfleet.lockstep import Kind
from xfleet.measures import BUSY_ROLES, Program, Role, likeness, program_of, without_program_id
from xfleet.run import Run, StepKind, per_run

_ERROR_OF_A_MEDIAN = 1.25  # Times that of a mean.
_TENSORFLOWS_NUMBER = re.compile(r"(inference_.*?)_\d+(__.*)?$")


class TypicalStep(NamedTuple):
    ms: float
    error: float  # As a share of that.


class PastRun(NamedTuple):
    run: str
    job: str | None
    step_ms: float | None
    tags: dict[str, str]
    wall_clock_ns: int | None
    kinds: dict[str, TypicalStep]  # The main one first.
    hosts: list[str]
    stragglers: list[str]  # Hosts that are at fault themselves, unlike those of a long stage.
    program: Program | None  # If its job is only a guess.
    unlike: str | None = None  # If it starts a job of its own, the run that it would have followed.


def as_past(run: Run) -> PastRun:
    """What a history needs of it. That is stored: a change needs a new version of `summaries`."""
    kinds = [kind for kind in run.kinds if not kind.is_whole_capture]
    typical = {}
    for kind in sorted(kinds, key=lambda kind: (not kind.is_main, kind.name)):
        if kind.step_ms > 0:
            error_ms = _ERROR_OF_A_MEDIAN * kind.spread_ms / math.sqrt(kind.count)
            typical[kind.name] = TypicalStep(kind.step_ms, error_ms / kind.step_ms)
    named = (f for f in explain(run) if f.names_straggler and f.kind != Kind.GROUP)
    return PastRun(
        run.name,
        job_of(run),
        run.main_kind.step_ms if run.main_kind else None,
        dict(sorted(run.tags.items())),
        run.wall_clock_ns,
        typical,
        [host.name for host in run.hosts],
        stragglers=list(dict.fromkeys(host for finding in named for host in finding.hosts)),
        program=_program(run, kinds) if kinds and "job" not in run.tags else None,
    )


@per_run
def job_of(run: Run) -> str | None:
    """Its tag, or its folder and the program with the most time in the main steps, else in all."""
    costs = op_times(run)[run.main_kind.name].costs if run.main_kind else []
    program = _longest((cost.op.module, cost.self_ms) for cost in costs)
    busy = ((op.module, op.self_ms) for op in run.ops if op.role in BUSY_ROLES)
    names = posixpath.dirname(run.name), program or _longest(busy)
    return run.tags.get("job") or "/".join(filter(None, names)) or None


def _longest(modules: Iterable[tuple[str | None, float]]) -> str:
    times: Counter[str] = Counter()
    for module, ms in modules:
        times.update({_TENSORFLOWS_NUMBER.sub(r"\1", without_program_id(module)): ms})
    return min(filter(None, times), key=lambda name: (-times[name], name), default="")


def _program(run: Run, kinds: Sequence[StepKind]) -> Program:
    """How often a worker runs each op in a step."""
    ops = (op for op in run.ops if op.workers and op.role in (Role.COMPUTE, Role.COLLECTIVE))
    steps = sum(kind.samples for kind in kinds)
    return program_of(((op.name, op.role, op.occurrences) for op in ops), steps, len(kinds))


def _age(past: PastRun) -> tuple[int, list[Any]]:
    """Sorts runs, oldest first. Those with no clock come first, `night9` before `night10`."""
    parts = re.split(r"([0-9]{1,18})", past.run)
    return past.wall_clock_ns or 0, [int(p) if at % 2 else p for at, p in enumerate(parts)]


def runs_by_job(runs: Iterable[PastRun]) -> dict[str | None, list[PastRun]]:
    """Those that have a step time."""
    jobs = defaultdict(list)
    for each in runs:
        if each.kinds:
            jobs[each.job].append(each)
    return jobs


def history(runs: Iterable[PastRun]) -> list[PastRun]:
    """Oldest first, with a job of their own for those whose program is unlike the first of theirs.

    A run follows the job whose latest run is most like it, so a program may change by degrees.
    A job that is split off is named after its first run.
    """
    by_name = {run.run: run for run in sorted(runs, key=_age)}
    histories: dict[str | None, list[list[PastRun]]] = defaultdict(list)
    previous: dict[str | None, str] = {}
    for run in (each for each in by_name.values() if each.program is not None):
        alike = ((likeness(p[-1].program or {}, run.program or {}), p) for p in histories[run.job])
        score, past = max(alike, key=lambda pair: pair[0], default=(0, []))
        if score < thresholds.SAME_PROGRAM_LIKENESS:
            histories[run.job].append(past := [])
            run = run._replace(unlike=previous.get(run.job))
        past.append(run)
        previous[run.job] = run.run

    taken = set(histories)
    for suggested, split in histories.items():
        for past in split[1:] if suggested or len(split) == 1 else split:
            names = (f"{past[0].run}~{n}" if n > 1 else past[0].run for n in count(1))
            taken.add(name := next(name for name in names if name not in taken))
            by_name |= {each.run: each._replace(job=name) for each in past}
    return list(by_name.values())
