"""What is known of a whole run."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from xfleet.fleet._explain import flop_utilization
from xfleet.fleet._holdups import examine
from xfleet.fleet._kinds import StepKind, kinds_of, main_kind_of
from xfleet.fleet._op_sums import sum_ops
from xfleet.fleet._run_data import RunData
from xfleet.measures import HELPER_PLANE, without_program_id
from xfleet.tables import (
    BOOLEAN,
    FLOAT,
    INTEGER,
    RUN_VIEW,
    TEXT,
    TEXT_BY_TEXT,
    Column,
    Columns,
    Table,
    by_column,
)

# A name ends in `#2` where a file joins two captures of the same device.
_SIZES = f"""
    SELECT run, wall_clock_ns, coalesce(devices, 0) AS devices
    FROM (SELECT run, min(wall_clock_ns) AS wall_clock_ns FROM stored.files GROUP BY run)
    LEFT JOIN (
        SELECT run, count(DISTINCT (host, split_part(device, '#', 1))) AS devices
        FROM (SELECT DISTINCT run, host, device FROM ops WHERE role IN ('compute', 'collective'))
        WHERE device ^@ '/device:' AND NOT regexp_matches(device, '{HELPER_PLANE.pattern}')
        GROUP BY run
    ) USING (run)
"""
_MODULES = """
    SELECT run, module, sum(self_ps) / 1e9 AS ms FROM stored.ops
    WHERE role IN ('compute', 'collective', 'transfer') GROUP BY ALL
"""
_TENSORFLOWS_NUMBER = re.compile(r"(inference_.*?)_\d+(__.*)?$")
_STEP_MS = Column("step_ms", FLOAT, "The typical step: the median time from one start to the next")
_OVERALL_MS = Column("overall_ms", FLOAT, "The overall step: the mean of those, stalls included")
_SPREAD_MS = Column("spread_ms", FLOAT, "How much they vary: a standard deviation, from quartiles")
_STEPS = Column("steps", INTEGER, "How many complete steps it has")


def _runs(run: RunData) -> Iterator[Columns]:
    (row,), main = run.rows(_SIZES), main_kind_of(run)
    by_age = sorted(run.profiles, key=lambda entry: entry.sequence)
    tags = {key: value for entry in by_age for key, value in entry.tags.items()}
    row |= {
        "job": tags.get("job") or _job_of(run, main),
        "hosts": len(run.profiles),
        "steps": main.steps if main else 0,
        "tags": sorted(tags.items()),
        "flop_utilization": flop_utilization(run),
    }
    if main:
        row |= {"step_name": main.name, "step_ms": main.step_ms, "overall_ms": main.overall_ms}
    if examination := run.once(examine):
        row["balanced_ms"] = examination.balanced_ms
    yield {name: [value] for name, value in row.items()}


def _job_of(run: RunData, main: StepKind | None) -> str | None:
    """It is named after the program with the most time in the main steps, or else in all."""
    totals = run.once(sum_ops)[main.name].totals if main else []
    program = _longest((total.module, total.self_ms) for total in totals)
    program = program or _longest((row["module"], row["ms"]) for row in run.rows(_MODULES))
    return "/".join(filter(None, [posixpath.dirname(run.name), program])) or None


def _longest(modules: Iterable[tuple[str | None, float]]) -> str:
    times: dict[str, float] = defaultdict(float)
    for module, ms in modules:
        times[_TENSORFLOWS_NUMBER.sub(r"\1", without_program_id(module))] += ms
    return min(filter(None, times), key=lambda name: (-times[name], name), default="")


RUNS = Table(
    name="runs",
    version=3,
    row="A run of profiles",
    columns=[
        Column("job", TEXT, "Its tag `job`, else from its parent folder and its program"),
        Column("hosts", INTEGER, "Its profiles that could be read"),
        Column("devices", INTEGER, "The accelerators on which ops ran"),
        _STEPS,
        Column("step_name", TEXT, "Its main kind of step, which these figures are about"),
        _STEP_MS,
        _OVERALL_MS,
        Column("balanced_ms", FLOAT, "The step with its work spread evenly, if collectives match"),
        Column("tags", TEXT_BY_TEXT, "What `--tag` has noted of it"),
        Column("wall_clock_ns", INTEGER, "When its first host began to record, since the epoch"),
        Column("flop_utilization", FLOAT, "The FLOPs of a step, as a share of its devices' peak"),
    ],
    build=_runs,
    view="""
        SELECT * EXCLUDE (path, commit_id, host, own_job) REPLACE (coalesce(own_job, job) AS job)
        FROM {rows} LEFT JOIN (SELECT run, own_job FROM stored.split_jobs) USING (run)
    """,
)


def _step_kinds(run: RunData) -> Iterator[Columns]:
    kinds = kinds_of(run)
    yield {
        "step_name": [kind.name for kind in kinds],
        "is_main_kind": [kind.is_main for kind in kinds],
        **by_column(kinds, [_STEPS, _STEP_MS, _OVERALL_MS, _SPREAD_MS]),
    }


STEP_KINDS = Table(
    name="step_kinds",
    version=2,
    row="A kind of step in a run",
    columns=[
        Column("step_name", TEXT, "Such as `train` or `eval`"),
        Column("is_main_kind", BOOLEAN, "Whether `steps`, `step_ops` and `runs` are about it"),
        _STEPS,
        _STEP_MS,
        _OVERALL_MS,
        _SPREAD_MS,
    ],
    build=_step_kinds,
    view=RUN_VIEW,
)
