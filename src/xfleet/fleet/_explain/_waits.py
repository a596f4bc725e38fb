"""The findings `transfer` and `collective`: the devices wait for data or peers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from xfleet.fleet._explain._advice import advice
from xfleet.fleet._explain._finding import Finding
from xfleet.fleet._explain._summary import OpCost, StepSummary
from xfleet.fleet._holdups import collective_rows
from xfleet.measures import Role
from xfleet.words import code, ms, scaled

# In each step, the worker that comes last waits for nobody.
_LEAST_WAITS = """
    SELECT run, step_name, sum(least_ps) / count(*) / 1e9 AS ms FROM (
        SELECT run, step_name, min(collective_ps) AS least_ps FROM counted
        WHERE NOT is_outlier GROUP BY run, step_name, step HAVING count(*) > 1
    ) GROUP BY ALL
"""


def transfers(summary: StepSummary) -> Iterator[Finding]:
    cost = summary.usual_ms(Role.TRANSFER)
    if not summary.matters(cost):
        return
    ops = _costliest(summary, Role.TRANSFER)
    text = f"Devices wait for copies for {summary.of_a_step(cost)}."
    if ops:
        text += f" The longest is {_describe(ops[0], 'moves')}."
        text += f" There are {len(ops) - 1:,} more like it." * (len(ops) > 2)
    yield _finding("transfer", cost, ops, text, advice("transfer", summary.framework))


def collectives(summary: StepSummary) -> Iterator[Finding]:
    exposed = summary.usual_ms(Role.COLLECTIVE)
    for_slow_hosts = max((each.cost_ms for each in summary.steady_verdicts), default=0)
    least = min(summary.records(_LEAST_WAITS, lambda ms: ms), default=exposed)
    cost = min(max(exposed - for_slow_hosts, least), exposed)
    if not summary.matters(cost):
        return
    ops = _costliest(summary, Role.COLLECTIVE)
    text = f"Collectives hold up {summary.of_a_step(cost)}"
    text += ", besides the wait for late workers." if for_slow_hosts else "."
    if is_waiting := least < cost / 2:
        text += f" Most of that is waiting for peers: the last to arrive spends {ms(least)} there."
    if ops:
        text += f" The longest is {_describe(ops[0], 'reads and writes')}."
        text += _bandwidth(summary, ops[0])
    # In a pipeline every stage waits in its sends and receives, so none shows the transfer alone.
    is_pipeline = bool(ops) and ops[0].name.lower().startswith(("send", "recv"))
    trouble = "pipeline" if is_pipeline else "late peers" if is_waiting else "collective"
    finding = _finding("collective", cost, ops, text, advice(trouble, summary.framework))
    yield replace(finding, confidence="firm" if trouble == "collective" else "tentative")


def _bandwidth(summary: StepSummary, op: OpCost) -> str:
    for row in summary.run.once(collective_rows):
        rate = row.get("bus_bytes_per_second")
        if rate and (row["module"], row["name"]) == (op.module, op.name):
            return f" Once all have arrived, its bus bandwidth is {scaled(rate, 'B/s')}."
    return ""


def _costliest(summary: StepSummary, role: Role) -> list[OpCost]:
    """The longest op of a role, and those that take at least half as long."""
    ops = sorted((op for op in summary.ops if op.role == role), key=lambda op: -op.usual_ms)
    return [op for op in ops if op.usual_ms and op.usual_ms >= ops[0].usual_ms / 2]


def _describe(op: OpCost, verb: str) -> str:
    text = code(op.name)
    if op.bytes_each:
        text += f", which {verb} {scaled(op.bytes_each, 'B')} each time"
    if op.source_from:
        served = f"{code(op.source_from)}, from {op.source}"
        return f"{text}. It has no source of its own, but serves {served}"
    return f"{text}, from {op.source}" if op.source else text


def _finding(kind: str, cost: float, ops: Sequence[OpCost], text: str, advice: str) -> Finding:
    finding = Finding(kind=kind, cost_ms=cost, text=text, advice=advice)
    for op in ops[:1]:
        return replace(finding, cause=op.name, step=op.step, scope=op.scope, source=op.source)
    return finding
