"""The NodeDef record files in which TensorFlow notes each kernel that it runs."""

from xfleet.nodes._distinct import Node, NodeFile, merge_nodes, read_node_file
from xfleet.nodes._identity import node_hash
from xfleet.nodes._records import frame_record
from xfleet.nodes._writer import KernelInput, NodeFileWriter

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
