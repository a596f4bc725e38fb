"""The nodes that one run has and another lacks."""

from dataclasses import dataclass
from typing import Any

from xfleet import XfleetError
from xfleet.fleet._fleet import Fleet, views_of
from xfleet.graph import PLUMBING, kernel_key
from xfleet.store import Views
from xfleet.words import first_of


@dataclass(frozen=True)
class NewNode:
    """A node that the baseline never ran."""

    op: str
    """Its type, such as `MatMul`."""
    is_new_op: bool
    """Whether the baseline has no node of that op at all."""
    input_shapes: list[str]
    """The shape of each input."""
    input_dtypes: list[str]
    """The type of each input."""
    hash: str
    """As in the view `nodes`."""

    @property
    def is_plumbing(self) -> bool:
        """Whether it only hands a tensor or a variable on, as `_Arg` and `VarHandleOp` do."""
        return self.op in PLUMBING


def new_nodes(fleet: Fleet, baseline: str, run: str) -> list[NewNode]:
    """The nodes of one run that another lacks, whatever their notes and default attrs.

    Args:
        fleet: An output folder with node records.
        baseline: The run to compare with.
        run: The run whose nodes are listed.

    Returns:
        Each distinct node of `run` that the baseline never ran.

    Raises:
        XfleetError: Either run has no nodes.
    """
    before, after = (_nodes_of(views_of(fleet), name) for name in (baseline, run))
    ops = {row["op"] for row in before.values()}
    new = (row for key, row in after.items() if key not in before)
    return [NewNode(**row, is_new_op=row["op"] not in ops) for row in new]


def _nodes_of(views: Views, run: str) -> dict[str, dict[str, Any]]:
    rows = views.rows(
        """
        SELECT DISTINCT op, input_shapes, input_dtypes, hash, record FROM stored.nodes
        WHERE run = $run ORDER BY ALL
        """,
        run=run,
    )
    if not rows:
        others = views.rows("SELECT DISTINCT run FROM stored.nodes ORDER BY 1")
        names = ", ".join(first_of([row["run"] for row in others], 20)) or "none"
        raise XfleetError(f"there are no nodes in a run {run}; there are in: {names}")
    return {kernel_key(row.pop("record")): row for row in rows}
