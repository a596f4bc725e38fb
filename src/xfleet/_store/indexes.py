"""The Avro indexes and the file of distinct nodes: snapshots of the current rows."""

from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import fastavro
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xfleet._store.catalog import Catalog, Shard
from xfleet._store.folder import NODES_FILE, Folder, index_name
from xfleet._store.shards import read_shard, read_table
from xfleet._store.tables import SCHEMAS
from xfleet.nodes import Node, frame_record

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
    for rows in filter(len, read_shard(folder, shard, Node._fields)):
        rows = rows.combine_chunks()
        group = rows["record"].chunk(0).dictionary_encode().indices.to_numpy()
        _, first = np.unique(group, return_index=True)
        totals = np.bincount(group, rows["occurrences"].to_numpy()).astype(np.int64)
        devices = _distinct_by_group(rows["devices"].chunk(0), group)
        examples = rows.take(first).to_pylist()
        for example, total, seen_on in zip(examples, totals.tolist(), devices, strict=True):
            fields = (tuple(v) if isinstance(v, list) else v for v in example.values())
            yield Node._make(fields)._replace(occurrences=total, devices=seen_on)


def _distinct_by_group(lists: pa.ListArray, group: NDArray[np.int32]) -> Iterator[tuple[str, ...]]:
    values = lists.flatten().dictionary_encode()
    names = np.array(values.dictionary.to_pylist(), object)
    owner = np.repeat(group.astype(np.int64), lists.value_lengths().to_numpy())
    pairs = np.sort(owner << 32 | values.indices.to_numpy())
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    bounds = np.searchsorted(pairs >> 32, np.arange(1, group.max() + 1))
    return (tuple(sorted(some)) for some in np.split(names[pairs & 0xFFFF_FFFF], bounds))


def write_nodes(folder: Folder, distinct: Iterable[Node]) -> None:
    nodes = sorted(distinct)
    if nodes:
        folder.write(NODES_FILE, lambda f: f.writelines(frame_record(n.record) for n in nodes))
    else:
        folder.delete([NODES_FILE])
    folder.write(
        index_name("nodes"), lambda file: _write_avro(file, "nodes", map(Node._asdict, nodes))
    )


def _write_avro(file: IO[bytes], table: str, rows: Iterable[Mapping[str, Any]]) -> None:
    fields = [
        {"name": name, "type": ["null", _avro_type(SCHEMAS[table].field(name).type)]}
        for name in _FIELDS[table]
    ]
    schema = {"type": "record", "namespace": "xfleet", "name": table, "fields": fields}
    records = ({k: list(v) if isinstance(v, tuple) else v for k, v in r.items()} for r in rows)
    fastavro.writer(file, schema, records, codec="deflate", sync_marker=_SYNC_MARKER)


def _avro_type(arrow_type: pa.DataType) -> object:
    if pa.types.is_list(arrow_type):
        return {"type": "array", "items": "string"}
    return "long" if pa.types.is_integer(arrow_type) else "string"
