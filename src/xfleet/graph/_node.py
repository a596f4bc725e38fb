"""One operation of a graph, and the edges into it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from xfleet.protos.node_pb2 import AttrValue, NodeDef

UNSET = AttrValue()


class Edge(NamedTuple):
    """One output of a node."""

    node: str
    port: int = 0


@dataclass(eq=False, slots=True)
class Node:
    """One operation. Attr values are shared between nodes: replace them, never change them."""

    name: str
    op: str
    inputs: list[Edge] = field(default_factory=list)
    controls: list[str] = field(default_factory=list)
    """The nodes that must run first."""
    attrs: dict[str, AttrValue] = field(default_factory=dict)
    device: str = ""
    _origin: NodeDef | None = field(default=None, repr=False)  # For the fields we do not know.

    def attr(self, name: str) -> AttrValue:
        return self.attrs.get(name, UNSET)

    def sources(self) -> list[str]:
        return [edge.node for edge in self.inputs] + self.controls

    def copy(self) -> "Node":
        inputs, controls, attrs = list(self.inputs), list(self.controls), dict(self.attrs)
        return Node(self.name, self.op, inputs, controls, attrs, self.device, self._origin)
