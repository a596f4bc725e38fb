"""The NodeDef record files in which TensorFlow notes each kernel that it runs."""

from xfleet.nodes._distinct import (
    Node,
    NodeFile,
    Sightings,
    merge_nodes,
    node_of,
    read_node_file,
    sightings_in,
)
from xfleet.nodes._identity import canonical_attrs, hash_node, node_hash
from xfleet.nodes._records import frame_record, looks_like_records
from xfleet.nodes._table import NODES
from xfleet.nodes._tensors import ENCODINGS, FLOATS, recorded_inputs, stored_values
from xfleet.nodes._writer import KernelInput, NodeFileWriter, file_name, record_of

__all__ = [
    "KernelInput",
    "Node",
    "NodeFile",
    "NodeFileWriter",
    "frame_record",
    "merge_nodes",
    "node_hash",
    "read_node_file",
]
