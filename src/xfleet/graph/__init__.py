"""TensorFlow's graph functions: inlined, placed and optimised without TensorFlow."""

from xfleet.graph._devices import ONE_CPU, Device, full_name, parse_device, read_devices, supports
from xfleet.graph._entries import entries_of
from xfleet.graph._exporting import as_graphviz, export_graph, tensor_name
from xfleet.graph._graph import MERGES, Graph, consumers_of, in_order, keep_only
from xfleet.graph._importing import import_function, import_graph, parse_edge
from xfleet.graph._inlining import inline, inline_calls
from xfleet.graph._kernel_identity import PLUMBING, kernel_key
from xfleet.graph._library import (
    REF,
    VARIABLES,
    Library,
    builtin_ops,
    default_attrs,
    dtypes_of,
    every_node,
    functions_named_by,
    kernel_for,
)
from xfleet.graph._node import Edge, Node
from xfleet.graph._numeric_shapes import directions, transformed_axes
from xfleet.graph._passes import load_passes, register_pass, registered_passes
from xfleet.graph._reading import Model, library_of, main_graph_of, read_model
from xfleet.graph._saving import Saved, as_saved_model
from xfleet.graph._shape_rules import (
    BROADCASTING,
    SCATTERS,
    as_shape,
    channels_last,
    dims,
    einsum_dims,
    ints,
    product_dims,
)
from xfleet.graph._shapes import (
    NOT_ENOUGH_KNOWN,
    PASS_THROUGH,
    Tensors,
    common,
    infer_node,
    inputs_of,
)
from xfleet.graph._signatures import Signature, name_fields, signatures, tensors_in, train_ops
from xfleet.graph._sinks import sinks
from xfleet.graph._tensorflow import require_tensorflow, tensorflow_error
from xfleet.graph._tensors import (
    Array,
    Items,
    Shape,
    Tensor,
    agree,
    broadcast,
    from_proto,
    refine,
    shape_from,
    shape_proto,
    to_proto,
)
from xfleet.graph._transform import Transformed, TransformOptions, transform_model
from xfleet.graph._values import shape_vector
from xfleet.graph._wrapping import edges_named, read_instead

__all__ = [
    "Device",
    "Edge",
    "Graph",
    "Model",
    "Node",
    "TransformOptions",
    "Transformed",
    "inline_calls",
    "read_devices",
    "read_model",
    "register_pass",
    "transform_model",
]
