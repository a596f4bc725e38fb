"""TensorFlow's graph functions: inlined, placed and optimised without TensorFlow."""

from xfleet.graph._devices import Device, read_devices
from xfleet.graph._graph import Edge, Graph, Node
from xfleet.graph._passes import register_pass
from xfleet.graph._reading import Model, read_model
from xfleet.graph._transform import Transformed, TransformOptions, transform_model

__all__ = [
    "Device",
    "Edge",
    "Graph",
    "Model",
    "Node",
    "TransformOptions",
    "Transformed",
    "read_devices",
    "read_model",
    "register_pass",
    "transform_model",
]
