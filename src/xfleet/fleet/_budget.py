"""The budget of a step as people are shown it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

BUDGET_LABELS = {
    "compute": "compute",
    "collective": "exposed collectives",
    "transfer": "transfers",
    "idle": "idle: the rest",
}
_LEAST_SHARE_NAMED = 0.005


class BudgetLine(NamedTuple):
    part: str
    label: str
    cause: str | None = None
    ms: float = 0
    share: float = 0


def budget_lines(rows: Iterable[Mapping[str, Any]]) -> list[BudgetLine]:
    """One kind of step's rows of the view `budgets`, with the small kinds of idle time as one."""
    order = list(BUDGET_LABELS)
    lines: dict[str, BudgetLine] = {}
    for row in sorted(rows, key=lambda row: (order.index(row["part"]), -row["cost_ms"])):
        line = BudgetLine(row["part"], BUDGET_LABELS[row["part"]])
        if row["activity"] and row["share"] >= _LEAST_SHARE_NAMED:
            line = BudgetLine(row["part"], f"idle: {row['activity']}", row["cause"])
        line = lines.get(line.label, line)
        lines[line.label] = line._replace(
            ms=line.ms + row["cost_ms"], share=line.share + row["share"]
        )
    return list(lines.values())
