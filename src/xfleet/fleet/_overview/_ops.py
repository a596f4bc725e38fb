"""A run's costliest ops, with where each stands on the roofline and on which hosts it runs."""

from xfleet.fleet._explain import OpCost, StepSummary
from xfleet.fleet._overview._model import OpRow
from xfleet.measures import scope_path

_MOST_OPS = 40
_SPREAD = """
    SELECT module, name, count(DISTINCT host) AS hosts, arg_max(host, (self_ps, host)) AS most_on,
           max(self_ps) / nullif(sum(self_ps), 0) AS largest_share
    FROM ops SEMI JOIN counted USING (run, host, device)
    WHERE run = $run AND list_contains($names, name) GROUP BY module, name
"""


def op_rows(summary: StepSummary, peak_bytes_per_second: float | None) -> list[OpRow]:
    def cost(op: OpCost) -> float:
        return op.self_ms if summary.kind.is_old else op.exposed_ms

    ops = sorted(filter(cost, summary.ops), key=cost, reverse=True)[:_MOST_OPS]
    rows = {
        (op.module, op.name): OpRow(
            op.name,
            op.module,
            "/".join(scope_path(op.scope)) or None,
            op.source,
            round(cost(op), 6),
            op.bound,
            op.efficiency,
            op.flops_a_second if op.role == "compute" else None,
            _flops_a_byte(op, peak_bytes_per_second),
        )
        for op in ops
    }
    if ops and summary.kind.hosts > 1:
        run = summary.run
        for spread in run.views.rows(_SPREAD, run=run.name, names=[op.name for op in ops]):
            if row := rows.get((spread["module"], spread["name"])):
                row.hosts, row.most_on = spread["hosts"], spread["most_on"]
                row.most_ms = round(
                    row.ms * summary.kind.workers * (spread["largest_share"] or 0), 6
                )
    return list(rows.values())


def _flops_a_byte(op: OpCost, peak_bytes_per_second: float | None) -> float | None:
    """A TPU's op may find its bytes in a faster memory. Its efficiency counts only the others."""
    if op.bound == "memory" and op.efficiency and op.flops_a_second and peak_bytes_per_second:
        return op.flops_a_second / (op.efficiency * peak_bytes_per_second)
    return op.flops_a_ms / op.bytes_a_ms if op.flops_a_ms and op.bytes_a_ms else None
