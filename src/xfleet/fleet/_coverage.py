"""The nodes that one run has and another lacks."""

from dataclasses import dataclass
from typing import Any

from xfleet._errors import XfleetError
from xfleet.fleet._views import Fleet
from xfleet.graph._library import builtin_ops, default_attrs
from xfleet.nodes._identity import canonical_attrs, hash_node
from xfleet.nodes._tensors import recorded_inputs
from xfleet.protos.node_pb2 import NodeDef


@dataclass(frozen=True)
class NewNode:
    """A node that the baseline never ran."""

    op: str
    is_new_op: bool
    """Whether the baseline has no node of that op at all."""
    input_shapes: list[str]
    input_dtypes: list[str]
    hash: str


def new_nodes(fleet: Fleet, baseline: str, run: str) -> list[NewNode]:
    """Ignores the runtime's notes, and attrs at their default, since each version adds some."""
    before, after = (_nodes_of(fleet, name) for name in (baseline, run))
    ops = {row["op"] for row in before.values()}
    return [
        NewNode(
            row["op"], row["op"] not in ops, row["input_shapes"], row["input_dtypes"], row["hash"]
        )
        for key, row in after.items()
        if key not in before
    ]


def _nodes_of(fleet: Fleet, run: str) -> dict[str, dict[str, Any]]:
    rows = fleet._rows(
        """
        SELECT DISTINCT op, input_shapes, input_dtypes, hash, record FROM stored.nodes
        WHERE run = $run ORDER BY ALL
        """,
        run=run,
    )
    if not rows:
        runs = [
            row["run"]
            for row in fleet._rows("SELECT DISTINCT run FROM stored.nodes ORDER BY 1 LIMIT 20")
        ]
        raise XfleetError(
            f"there are no nodes in a run {run}; there are in: {', '.join(runs) or 'none'}"
        )
    return {_hash_of_what_matters(row["record"]): row for row in rows}


def _hash_of_what_matters(record: bytes) -> str:
    node = NodeDef.FromString(record)
    for name in list(node.attr):
        if name.startswith("_") and not name.startswith(("_input_", "_kernel")):
            del node.attr[name]
    if shapes := recorded_inputs(node)[1]:
        del node.attr["_input_shapes"].list.shape[: -len(shapes)]
    defaults = default_attrs(builtin_ops()[node.op]) if node.op in builtin_ops() else {}
    for name, default in defaults.items():
        if name in node.attr and canonical_attrs({name: node.attr[name]}) == canonical_attrs(
            {name: default}
        ):
            del node.attr[name]
    return hash_node(node)
