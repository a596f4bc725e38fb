"""A collective whose name we do not know looks like compute, and hides who is late."""

import numpy as np

from xfleet.fleet._holdups._loading import DEVICE, Loaded, Worker
from xfleet.fleet._kinds import StepKind
from xfleet.fleet._run_data import RunData
from xfleet.lockstep import FEWEST_WORKERS
from xfleet.xspace import PS_PER_MS

_LEAST_SHARE = 0.05

# An op that one worker is far quicker in, though the ops that all run add up to the same there.
_SHORTFALLS = f"""
    WITH computing AS NOT MATERIALIZED (
        FROM ops SEMI JOIN (SELECT DISTINCT run, host, device FROM counted)
        USING (run, host, device) WHERE role = 'compute'
    ), sizes AS (
        SELECT run, count(DISTINCT (host, device)) AS workers FROM computing GROUP BY run
    ), shared AS (
        SELECT run, name, min(workers) AS workers, max(self_ps) * count(*) / min(workers) AS most_ps
        FROM computing JOIN sizes USING (run) GROUP BY run, name HAVING count(*) % min(workers) = 0
    ), whole AS (
        SELECT run, host, device, sum(self_ps) AS total FROM computing
        SEMI JOIN shared USING (run, name) GROUP BY ALL
    ), large AS (
        FROM shared JOIN (SELECT run, min(total) AS least FROM whole GROUP BY run) USING (run)
        WHERE most_ps > {_LEAST_SHARE} * least
    ), totals AS (
        SELECT run, host, device, name, sum(self_ps) AS ps, min(total) AS total
        FROM computing JOIN large USING (run, name) JOIN whole USING (run, host, device)
        GROUP BY run, host, device, name
        QUALIFY count(*) OVER (PARTITION BY run, name) = min(workers)
    ), gaps AS (
        SELECT run, name, host, device, total, median(ps) OVER op - ps AS shortfall,
               median(total) OVER op - total AS total_shortfall
        FROM totals WINDOW op AS (PARTITION BY run, name)
    )
    SELECT run, arg_max(name, (shortfall, name)) AS name FROM gaps
    WHERE shortfall > {_LEAST_SHARE} * total AND abs(total_shortfall) < shortfall / 5 GROUP BY run
"""
_TIMES = f"""
    SELECT host, {DEVICE} AS device, step, sum(exposed_ps)::DOUBLE AS ps FROM all_step_ops
    WHERE run = $run AND step_name = $kind AND name = $name GROUP BY ALL
"""


def with_unknown_wait(run: RunData, kind: StepKind, loaded: Loaded) -> tuple[Loaded, str | None]:
    """If no collective was seen: the recording with such an op as a wait, and the op's name."""
    recording = loaded.recording
    if recording.collectives or recording.blocked.any() or len(loaded.workers) < FEWEST_WORKERS:
        return loaded, None
    for found in run.rows(_SHORTFALLS):
        row_of = {worker: row for row, worker in enumerate(loaded.workers)}
        column_of = {step: column for column, step in enumerate(loaded.steps.tolist())}
        waits = np.zeros_like(recording.work)
        for row in run.views.rows(_TIMES, run=run.name, kind=kind.name, name=found["name"]):
            if (worker := Worker(row["host"], row["device"])) in row_of and row[
                "step"
            ] in column_of:
                waits[row_of[worker], column_of[row["step"]]] = row["ps"] / PS_PER_MS
        waits = np.minimum(waits, recording.work)
        recording = recording._replace(work=recording.work - waits, blocked=waits)
        return loaded._replace(recording=recording), found["name"]
    return loaded, None
