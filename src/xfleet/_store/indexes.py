"""The Avro indexes and the file of distinct nodes: snapshots of the current rows."""

from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import fastavro
import pyarrow as pa
import pyarrow.compute as pc

from xfleet._store.catalog import Catalog, Shard
from xfleet._store.folder import NODES_FILE, Folder, index_name
from xfleet._store.shards import read_shard, read_table
from xfleet._store.tables import SCHEMAS
from xfleet.nodes import Node, frame_record
from xfleet.nodes._distinct import node_of

_FIELDS = {
    "files": [name for name in SCHEMAS["files"].names if name != "commit_id"],
    "modules": [name for name in SCHEMAS["modules"].names if name not in ("path", "commit_id")],
    "nodes": [name for name in Node._fields if name != "record"],
}
_SYNC_MARKER = b"xfleet avro sync"  # Fixed, so that the same rows give the same bytes.


def write_file_index(catalog: Catalog) -> None:
    _write_index(catalog, "files")


def write_module_index(catalog: Catalog) -> int:
    """Returns how many of its rows repeat a module."""
    _write_index(catalog, "modules")
    hashes = [rows["sha256"] for rows in read_table(catalog, "modules", ["sha256"])]
    return sum(map(len, hashes)) - len(
        {sha for some in hashes for sha in some.unique().to_pylist()}
    )


def _write_index(catalog: Catalog, table: str) -> None:
    def write(file: IO[bytes]) -> None:
        batches = read_table(catalog, table, _FIELDS[table])
        _write_avro(file, table, (row for rows in batches for row in rows.to_pylist()))

    catalog.folder.write(index_name(table), write)


def read_nodes(folder: Folder, shard: Shard) -> Iterator[Node]:
    """The nodes of a shard. Arrow adds up the repeats, so that few become Python objects."""
    for rows in read_shard(folder, shard, ["record", "occurrences", "devices"]):
        # A row comes from one file, so it has one device or none.
        rows = rows.append_column("device", pc.binary_join(rows["devices"], ""))
        totals = rows.group_by("record", use_threads=False).aggregate(
            [("device", "distinct"), ("occurrences", "sum")]
        )
        for row in totals.to_pylist():
            devices = tuple(sorted(filter(None, row["device_distinct"])))
            yield node_of(row["record"], devices, row["occurrences_sum"])


def write_nodes(folder: Folder, distinct: Iterable[Node]) -> None:
    nodes = sorted(distinct)
    if nodes:
        folder.write(NODES_FILE, lambda f: f.writelines(frame_record(n.record) for n in nodes))
    else:
        folder.delete([NODES_FILE])
    # To fastavro, a tuple names a branch of a union.
    rows = [
        {name: list(v) if isinstance(v, tuple) else v for name, v in node._asdict().items()}
        for node in nodes
    ]
    folder.write(index_name("nodes"), lambda file: _write_avro(file, "nodes", rows))


def _write_avro(file: IO[bytes], table: str, rows: Iterable[Mapping[str, Any]]) -> None:
    fields = [
        {"name": name, "type": ["null", _avro_type(SCHEMAS[table].field(name).type)]}
        for name in _FIELDS[table]
    ]
    schema = {"type": "record", "namespace": "xfleet", "name": table, "fields": fields}
    fastavro.writer(file, schema, rows, codec="deflate", sync_marker=_SYNC_MARKER)


def _avro_type(arrow_type: pa.DataType) -> object:
    if pa.types.is_list(arrow_type):
        return {"type": "array", "items": "string"}
    return "long" if pa.types.is_integer(arrow_type) else "string"
