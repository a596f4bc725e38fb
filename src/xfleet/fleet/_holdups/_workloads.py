"""Whether fast workers do the same work as slow ones."""

from collections import Counter

import pyarrow as pa

from xfleet.fleet._holdups._loading import DEVICE, Loaded
from xfleet.fleet._kinds import StepKind
from xfleet.fleet._run_data import RunData
from xfleet.lockstep import Indices, evenly
from xfleet.measures import family
from xfleet.xspace import PS_PER_MS

_WORKERS = 9  # That stand for a group.

# Of each op, on an average worker in a step: its time, and its FLOPs or what can stand for them.
_WORKLOAD = f"""
    WITH chosen AS (SELECT unnest($host) AS host, unnest($device) AS its_device), lengths AS (
        SELECT host, device, count(*) * len($host) AS steps FROM all_steps
        WHERE run = $run AND step_name = $kind GROUP BY host, device
    ), sizes AS (
        SELECT host, name, exp(least(log_size, 600)) AS size FROM stored.op_sizes WHERE run = $run
    )
    SELECT name, sum(self_ps / steps) AS ps,
           sum(coalesce(nullif(flops, 0), occurrences * coalesce(size, 1)) / steps) AS work
    FROM ops JOIN lengths USING (host, device) JOIN chosen USING (host)
    LEFT JOIN sizes USING (host, name)
    WHERE run = $run AND role = 'compute' AND {DEVICE} = its_device GROUP BY name
"""


def extra_work_ms(
    run: RunData, kind: StepKind, loaded: Loaded, fast: Indices, slow: Indices
) -> float:
    """The time a step that the `slow` workers spend on more or larger ops than the `fast`."""

    def workload(group: Indices) -> tuple[Counter[str], Counter[str]]:
        """By family, in case a host's compiler numbered its ops differently."""
        workers = [loaded.workers[who]._asdict() for who in group[evenly(len(group), _WORKERS)]]
        columns = pa.Table.from_pylist(workers).to_pydict()
        work, ps = Counter[str](), Counter[str]()
        for row in run.views.rows(_WORKLOAD, run=run.name, kind=kind.name, **columns):
            work[family(row["name"])] += row["work"]
            ps[family(row["name"])] += row["ps"]
        return work, ps

    (fast_work, _), (slow_work, slow_ps) = workload(fast), workload(slow)
    surplus = slow_work - fast_work
    return sum(slow_ps[op] * surplus[op] / slow_work[op] for op in surplus) / PS_PER_MS
