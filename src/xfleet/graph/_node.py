"""One operation of a graph, and the edges into it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from xfleet.protos.node_pb2 import AttrValue, NodeDef

UNSET = AttrValue()


class Edge(NamedTuple):
    """One output of a node."""

    node: str
    """The node's name."""
    port: int = 0
    """The index of the output."""


@dataclass(eq=False, slots=True)
class Node:
    """One operation. Attr values are shared between nodes: replace them, never change them."""

    name: str
    """Unique in its graph."""
    op: str
    """The op's type, such as `MatMul`."""
    inputs: list[Edge] = field(default_factory=list)
    """Its data inputs, in order."""
    controls: list[str] = field(default_factory=list)
    """The names of the nodes that must run first."""
    attrs: dict[str, AttrValue] = field(default_factory=dict)
    """Its attributes, by name."""
    device: str = ""
    """The device that it asks for or was placed on. Empty for none."""
    _origin: NodeDef | None = field(default=None, repr=False)  # For the fields we do not know.

    def attr(self, name: str) -> AttrValue:
        """Looks up an attribute.

        Args:
            name: The attribute's name.

        Returns:
            Its value, or an empty AttrValue if it is not set.
        """
        return self.attrs.get(name, UNSET)

    def sources(self) -> list[str]:
        """Returns the names of the nodes that it depends on: data inputs, then controls."""
        return [edge.node for edge in self.inputs] + self.controls

    def copy(self) -> "Node":
        """Returns a copy with its own inputs, controls and attrs. Attr values are shared."""
        inputs, controls, attrs = list(self.inputs), list(self.controls), dict(self.attrs)
        return Node(self.name, self.op, inputs, controls, attrs, self.device, self._origin)
