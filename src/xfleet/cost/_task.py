"""A node with all that is known of it: what the cost models and the scheduler work on."""

from dataclasses import dataclass

import numpy as np

from xfleet.graph import Edge, Node, Shape, Tensor
from xfleet.nodes import ENCODINGS

_DTYPE_BYTES = {dtype: np.dtype(code).itemsize for dtype, (code, _) in ENCODINGS.items()}


@dataclass(eq=False, slots=True)
class Task:
    name: str
    node: Node  # For its op and attrs.
    device: str
    sources: list[Edge]
    controls: list[str]
    inputs: list[Tensor]
    outputs: list[Tensor]
    executions: int = 1
    chance: float = 1  # Of its branch being taken.
    in_unknown_loop: bool = False

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def description(self) -> str:
        """As in TensorFlow's summary, whose first bracket is never closed."""
        shapes = "".join(shape_text(tensor.shape) for tensor in self.inputs)
        return f"[Op={self.op}, input_shapes=[{shapes}]"


def shape_text(shape: Shape | None) -> str:
    if shape is None:
        return "<unknown>"
    return "[" + ",".join("?" if size < 0 else str(size) for size in shape) + "]"


def size_of(*tensors: Tensor) -> int:
    """In bytes. Handles, strings and variants count as none."""
    return sum(tensor.elements * _DTYPE_BYTES.get(tensor.dtype, 0) for tensor in tensors)
