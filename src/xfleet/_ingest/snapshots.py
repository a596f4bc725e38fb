"""Rebuilds the snapshots of a folder that is being watched."""

from xfleet._store import indexes
from xfleet._store.catalog import Catalog
from xfleet._store.tidy import tidy
from xfleet.nodes import Node, merge_nodes


def rebuild_snapshots(catalog: Catalog, *, alone: bool) -> None:
    tidy(catalog, alone=alone)
    indexes.write_file_index(catalog)
    indexes.write_module_index(catalog)
    distinct: dict[str, Node] = {}
    for shard in catalog.shards("nodes"):
        for node in indexes.read_nodes(catalog.folder, shard):
            seen = distinct.get(node.hash)
            distinct[node.hash] = merge_nodes([seen, node]) if seen else node
    indexes.write_nodes(catalog.folder, distinct.values())
