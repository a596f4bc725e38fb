"""Which runs are one job. With no tag `job`, that takes programs that are alike."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import pyarrow as pa

from xfleet.fleet._run_data import RunData
from xfleet.measures import ALIKE, WHOLE_CAPTURE, Program, likeness, program_of
from xfleet.store import Views
from xfleet.tables import FLOAT, TEXT, Column, Columns, Table, conformed

_WORKERS = f"SELECT DISTINCT run, host, device FROM counted WHERE step_name <> '{WHOLE_CAPTURE}'"
_OPS = f"""
    SELECT run, name, role, sum(occurrences)::BIGINT AS occurrences
    FROM stored.ops SEMI JOIN ({_WORKERS}) USING (run, host, device)
    WHERE role IN ('compute', 'collective') GROUP BY ALL
"""
_STEPS = f"""
    SELECT run, count(*) AS steps, count(DISTINCT step_name) AS kinds
    FROM counted WHERE step_name <> '{WHOLE_CAPTURE}' GROUP BY run
"""
_UNTAGGED = """
    SELECT run, job, wall_clock_ns, ops, counts FROM stored.runs JOIN (
        SELECT run, list(op) AS ops, list(per_step) AS counts FROM stored.programs GROUP BY run
    ) USING (run)
    WHERE tags['job'] IS NULL
"""


def _program(run: RunData) -> Iterator[Columns]:
    for row in run.rows(_STEPS):
        ops = ((op["name"], op["role"], op["occurrences"]) for op in run.rows(_OPS))
        program = program_of(ops, row["steps"], row["kinds"])
        yield {"op": list(program), "per_step": list(program.values())}


PROGRAMS = Table(
    name="programs",
    version=1,
    row="An op that a run's steps have",
    columns=[
        Column("op", TEXT, "Its name, without the compiler's numbering"),
        Column("per_step", FLOAT, "How often a worker runs it. NaN with several kinds of step."),
    ],
    build=_program,
    view=None,
)
# It rests on all the runs at once, so it is never stored.
SPLIT_JOBS: Table[None] = Table(
    name="split_jobs",
    version=1,
    row="A run whose program is unlike that of the first run in its job",
    columns=[
        Column("own_job", TEXT, "The job that it is given instead"),
        Column("unlike", TEXT, "If it starts that job, the run that it would have followed"),
    ],
    build=lambda _: (),
    view=None,
)


class Untagged(NamedTuple):
    run: str
    job: str | None
    """What its folder and its main module suggest."""
    program: Program


def split_job_rows(views: Views) -> pa.Table:
    """The rows of `SPLIT_JOBS`."""
    rows = sorted(views.rows(_UNTAGGED), key=lambda row: in_order(row["wall_clock_ns"], row["run"]))
    jobs = split_jobs(
        [Untagged(r["run"], r["job"], dict(zip(r["ops"], r["counts"], strict=True))) for r in rows]
    )
    columns = {
        "run": pa.array(list(jobs), TEXT),
        "own_job": pa.array([job for job, _ in jobs.values()], TEXT),
        "unlike": pa.array([unlike for _, unlike in jobs.values()], TEXT),
    }
    return conformed(pa.table(columns), SPLIT_JOBS.stored_schema)


def split_jobs(runs: Sequence[Untagged]) -> dict[str, tuple[str, str | None]]:
    """For some runs, oldest first: the rows of `SPLIT_JOBS`, by run.

    A run follows the job whose latest run is most like it, so a program may change by degrees.
    A job that is split off is named after its first run.
    """
    histories: dict[str | None, list[list[Untagged]]] = defaultdict(list)
    previous: dict[str | None, str] = {}
    unlike: dict[str, str | None] = {}
    for run in runs:
        scored = ((likeness(past[-1].program, run.program), past) for past in histories[run.job])
        score, past = max(scored, key=lambda pair: pair[0], default=(0, []))
        if score < ALIKE:
            histories[run.job].append(past := [])
            unlike[run.run] = previous.get(run.job)
        past.append(run)
        previous[run.job] = run.run

    jobs: dict[str, tuple[str, str | None]] = {}
    taken = set(histories)
    for suggested, split in histories.items():
        for past in split[1:] if suggested or len(split) == 1 else split:
            stem = past[0].run
            names = (f"{stem}~{number}" if number > 1 else stem for number in count(1))
            taken.add(name := next(name for name in names if name not in taken))
            jobs |= {each.run: (name, unlike.get(each.run)) for each in past}
    return jobs


def uncompared_runs(views: Views, runs: Sequence[str]) -> list[tuple[str, str]]:
    """Those of some runs that start a job of their own, each with the run that it is unlike."""
    rows = views.rows("SELECT run, unlike FROM stored.split_jobs WHERE unlike IS NOT NULL")
    return [(row["run"], row["unlike"]) for row in rows if row["run"] in runs]


def in_order(wall_clock_ns: int | None, run: str) -> tuple[int, list[Any]]:
    """Sorts runs, oldest first. Those with no clock come first, `night9` before `night10`."""
    parts = re.split(r"([0-9]{1,18})", run)
    return wall_clock_ns or 0, [int(part) if at % 2 else part for at, part in enumerate(parts)]
