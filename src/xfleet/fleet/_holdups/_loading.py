"""Puts a run's stored rows into the arrays that `lockstep` takes."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xfleet.fleet._kinds import StepKind
from xfleet.fleet._run_data import RunData
from xfleet.lockstep import FEWEST_STEPS, Collective, Floats, Indices, Recording, Spans
from xfleet.measures import step_view
from xfleet.xspace import PS_PER_MS, Mask, Times

MOST_SPANS = 1_000_000  # In a run. Past it, the later steps count by their totals.

# A name ends in `#2` where a file joins two captures of the same device.
DEVICE = r"regexp_replace(device, '#\d+$', '')"
_COLLECTIVE = r"hash(regexp_replace(module, '\(\d+\)$', ''), name, kind, group_name)"

# The gap before a first step is not known, so it gets the usual one.
_STEPS = f"""
    SELECT run, step_name, host, {DEVICE} AS device, step,
           dense_rank() OVER (PARTITION BY run, step_name ORDER BY host, {DEVICE}) - 1 AS worker,
           if(is_first AND gap_ps = 0, coalesce(median(gap_ps) FILTER (NOT is_first)
              OVER (PARTITION BY run, step_name, host, device), 0), 0) AS unseen,
           start_ps - gap_ps - unseen AS origin, coalesce(working_ps, compute_ps) AS work,
           coalesce(blocked_ps, collective_ps) AS blocked, coalesce(preparing_ps, 0) AS preparing,
           unseen + gap_ps + duration_ps - work - blocked AS idle
    FROM counted
"""
_COLLECTIVES = f"""
    SELECT run, step_name, {_COLLECTIVE} AS key, min(module) AS module, min(name) AS name,
           min(kind) AS kind, min(group_name) AS group_name, max(group_size) AS group_size,
           count(*) / count(DISTINCT step) AS spans_a_step
    FROM stored.collective_spans GROUP BY run, step_name, key
    ORDER BY name, module, group_name, kind
"""
_SPANS = f"""
    SELECT {_COLLECTIVE} AS key, worker, own.* EXCLUDE (run, host, device, module, name, kind,
           group_name, group_size, step_name, is_main_kind)
    FROM ({step_view("collective_spans")}) AS own JOIN (
        SELECT unnest($hosts) AS its_host, unnest($devices) AS its_device,
               generate_subscripts($hosts, 1) - 1 AS worker
    ) ON host = its_host AND {DEVICE} = its_device
    WHERE run = $run AND step_name = $kind AND step IN (SELECT unnest($steps))
"""
_CLOCKS = """
    SELECT run, host, coalesce(wall_clock_ns - min(wall_clock_ns) OVER (PARTITION BY run), 0) AS ns
    FROM stored.files
"""


class Worker(NamedTuple):
    host: str
    device: str


class Loaded(NamedTuple):
    """A recording, with the names of its rows and its columns."""

    recording: Recording
    workers: list[Worker]
    hosts: list[str]
    steps: Times


def load_recording(run: RunData, kind: StepKind) -> Loaded:
    rows = _of_kind(run.table(_STEPS), kind)
    worker, (steps, step) = rows["worker"].to_numpy(), np.unique(rows["step"], return_inverse=True)
    row_of = np.full((worker.max() + 1, len(steps)), -1)
    row_of[worker, step] = np.arange(len(rows))
    chosen, shared = _shared_steps(row_of >= 0)
    row_of, steps = row_of[chosen][:, shared], steps[shared]

    def matrix(name: str) -> Floats:
        values: Floats = np.maximum(rows[name].to_numpy()[row_of] / PS_PER_MS, 0)
        return values

    names = (rows[name].take(row_of[:, 0]).to_pylist() for name in ("host", "device"))
    workers = list(map(Worker, *names))
    zero_ms = {row["host"]: row["ns"] / 1e6 for row in run.rows(_CLOCKS)}
    zero = np.array([zero_ms[each.host] for each in workers])
    collectives, spans = _load_spans(run, kind, workers, steps, zero)
    recording = Recording(
        np.unique([each.host for each in workers], return_inverse=True)[1],
        rows["origin"].to_numpy()[row_of[:, 0]] / PS_PER_MS + zero,
        matrix("work"),
        matrix("blocked"),
        matrix("idle"),
        matrix("preparing"),
        collectives,
        spans._replace(idle=spans.idle + matrix("unseen")[spans.worker, spans.step]),
    )
    return Loaded(recording, workers, sorted({worker.host for worker in workers}), steps)


def _of_kind(rows: pa.Table, kind: StepKind) -> pa.Table:
    return rows.filter(pc.equal(rows["step_name"], kind.name))


def _shared_steps(has: Mask) -> tuple[Indices, Mask]:
    """Hosts record different steps. One is left out only if it would leave the rest too few."""
    popular = 2 * has.sum(axis=0) >= has.sum(axis=0).max()
    order = np.argsort(-has[:, popular].sum(axis=1), kind="stable")
    shared, chosen = has[order[0]] & popular, []
    enough = max(min(FEWEST_STEPS, (shared.sum() + 1) // 2), shared.sum() // 4)
    for worker in order:
        if (shared & has[worker]).sum() >= enough:
            shared = shared & has[worker]
            chosen.append(worker)
    return np.sort(chosen), shared


def _load_spans(
    run: RunData, kind: StepKind, workers: list[Worker], steps: Times, zero: Floats
) -> tuple[list[Collective], Spans]:
    described = _of_kind(run.table(_COLLECTIVES), kind)
    if (
        not len(described)
        or (most := int(MOST_SPANS / sum(described["spans_a_step"].to_numpy()))) < 1
    ):
        return [], Spans.none()
    hosts, devices = map(list, zip(*workers, strict=True))
    chosen = {"run": run.name, "kind": kind.name, "steps": steps[:most].tolist()}
    rows = run.views.sql(_SPANS, {**chosen, "hosts": hosts, "devices": devices})
    collective = (
        pc.index_in(rows["key"], described["key"].combine_chunks()).to_numpy().astype(np.intp)
    )
    worker, step = rows["worker"].to_numpy(), np.searchsorted(steps, rows["step"].to_numpy())
    # Each file keeps only so many, so not every worker has those of the later steps.
    present = np.bincount(np.unique(step * len(workers) + worker) // len(workers), minlength=1)
    order = np.lexsort((rows["start_ps"].to_numpy(), worker, collective))
    order = order[present[step[order]] == present.max()]

    def ms(*names: str) -> Floats:
        return np.vstack([rows[f"{name}_ps"].to_numpy()[order] / PS_PER_MS for name in names])

    start, end = ms("start", "end") + zero[worker[order]]
    spans = Spans(
        collective[order],
        worker[order],
        step[order],
        start,
        end,
        exposed=ms("exposed")[0],
        bytes=rows["bytes"].cast(pa.float64(), safe=False).to_numpy()[order],
        work=ms("work_to_start", "work_to_end"),
        idle=ms("idle_to_start", "idle_to_end"),
    )
    return [Collective(**row) for row in described.select(Collective._fields).to_pylist()], spans
