"""The one op or scope behind a change that a job's history has shown to be real."""

from dataclasses import replace

from xfleet.fleet._diff._comparing import comparable, op_times_of
from xfleet.fleet._diff._op_changes import NO_SCOPE, REMAINDER, By, account_for
from xfleet.fleet._diff._step_changes import step_changes
from xfleet.fleet._run_data import load_runs
from xfleet.store import Views

ALL_OPS = "(all ops)"
_ATTEMPTS: list[tuple[By, float]] = [("op", 0.6), ("scope", 0.6), ("op", 0.2)]


def cause_of_change(
    views: Views, baseline: str, run: str, step: str, is_slower: bool
) -> str | None:
    pair = next(step_changes(views, *load_runs(views, [baseline, run]), step=step))
    growth = pair.change.run_ms - pair.change.baseline_ms
    if not growth or (growth > 0) != is_slower:
        return None
    change = replace(pair.change, verdict="slower" if is_slower else "faster")
    old, new = comparable(pair, *op_times_of(views, pair))
    for by, least_share in _ATTEMPTS:
        account = account_for(change, old, new, by)
        if account.growth_of_all_ops is not None:
            return ALL_OPS
        top = max(account.rows, key=lambda row: row.growth_ms / growth)
        if top.growth_ms / growth > least_share and top.name not in (REMAINDER, NO_SCOPE):
            return top.name
    return None
