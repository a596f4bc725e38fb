"""Columns that several tables of a profile share."""

import numpy as np
from numpy.typing import NDArray

from xfleet.measures._ops import Ops
from xfleet.tables import INTEGER, LABEL, Column, Columns, repeated

DEVICE = Column("device", LABEL, "The plane, such as `/device:TPU:0` or `/host:CPU`")
MODULE = Column("module", LABEL, "The op's module, as `modules` names it")
OP = [
    DEVICE,
    MODULE,
    Column("name", LABEL, "The op, annotation or function"),
    Column("category", LABEL, "Its opcode or type"),
]
ROLE = Column("role", LABEL, "`compute`, `collective`, `transfer`, `host` or `wait`")
SELF = Column("self_ps", INTEGER, "Time in which it was the innermost op")


def identify(device: str, ops: Ops, indices: NDArray[np.integer]) -> Columns:
    """The columns `OP` and `ROLE` of `ops[indices]`. The index after the last is `OTHER_OPS`."""
    columns = {name: values.take(indices) for name, values in ops.columns.items()}
    return {"device": repeated(device, len(indices)), **columns}
