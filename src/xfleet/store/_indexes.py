"""The Avro indexes and the file of distinct nodes: snapshots of the current rows."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import fastavro
import pyarrow as pa
import pyarrow.compute as pc

from xfleet.measures import MODULES
from xfleet.nodes import NODES, Node, frame_record, merge_nodes, node_of
from xfleet.store._catalog import Catalog, Shard, cache_key_of
from xfleet.store._entries import IndexEntry, SourceEntry, Stamp, next_sequence
from xfleet.store._files import FILES, file_columns
from xfleet.store._folder import NODES_FILE, Folder, index_name
from xfleet.store._ownership import Ownership, obstacles, refuse_clashes
from xfleet.store._shards import columns_of, read_shard, read_shards
from xfleet.store._signatures import AVRO_SYNC_MARKER
from xfleet.store._tidy import delete_superseded_commits, delete_unwanted_files
from xfleet.store._writing import commit_entries
from xfleet.tables import Table

FILE_INDEXES = "#index/files"
NODE_INDEXES = "#index/nodes"

_ENTRIES_AT_A_TIME = 5000
_MODULE_FIELDS = [name for name in MODULES.plain_schema.names if name != "path"]


def index_files_and_modules(catalog: Catalog) -> int:
    """Rebuilds those two indexes if they are old. Returns how many rows then repeat a module."""
    sources = sorted(catalog.current(SourceEntry).values(), key=lambda entry: entry.key)
    if _is_fresh(catalog, FILE_INDEXES, cache_key := _key_of_files(sources)):
        return 0
    modules = module_rows(catalog)
    contents = {
        index_name(FILES.name): _avro(FILES, FILES.plain_schema.names, _file_rows(sources)),
        index_name(MODULES.name): _avro(MODULES, _MODULE_FIELDS, modules),
    }
    distinct = len({row["sha256"] for row in modules})
    _publish(catalog, FILE_INDEXES, cache_key, contents, distinct)
    return len(modules) - distinct


def module_rows(catalog: Catalog) -> list[dict[str, Any]]:
    """All that are current, in order. If inputs were only added, the others' are in the index."""
    indexed, rows = _indexed_modules(catalog)
    shards = [
        shard._replace(hidden={*shard.hidden, *(keys & indexed)})
        for shard in catalog.shards(MODULES.name)
        if (keys := {entry.key for entry in catalog.commits[shard.commit_id].entries}) - indexed
    ]
    for some in read_shards(catalog.folder, shards, columns_of(MODULES, *_MODULE_FIELDS)):
        rows += some.to_pylist()
    return sorted(rows, key=lambda row: (row["run"], row["host"], row["name"]))


def key_of_new_node_index(catalog: Catalog) -> str | None:
    """None if no record file has changed since the nodes were last indexed."""
    sources = (e for e in catalog.current(SourceEntry).values() if e.may_have_rows_in(NODES.name))
    cache_key = cache_key_of(sources, NODES.version)
    return None if _is_fresh(catalog, NODE_INDEXES, cache_key) else cache_key


def read_nodes(folder: Folder, shard: Shard) -> Iterator[Node]:
    """The nodes of a shard. Arrow adds up the repeats, so that few become Python objects."""
    for rows in read_shard(folder, shard, columns_of(NODES, "record", "occurrences", "devices")):
        # A row comes from one file, so it has one device or none.
        rows = rows.append_column("device", pc.binary_join(rows["devices"], ""))
        totals = rows.group_by("record", use_threads=False).aggregate(
            [("device", "distinct"), ("occurrences", "sum")]
        )
        for row in totals.to_pylist():
            devices = tuple(sorted(filter(None, row["device_distinct"])))
            yield node_of(row["record"], devices, row["occurrences_sum"])


def write_node_index(catalog: Catalog, cache_key: str, distinct: Iterable[Node]) -> None:
    nodes = sorted(distinct)
    fields = [name for name in Node._fields if name != "record"]
    contents = {index_name(NODES.name): _avro(NODES, fields, map(Node._asdict, nodes))}
    if nodes:
        contents[NODES_FILE] = b"".join(frame_record(node.record) for node in nodes)
    _publish(catalog, NODE_INDEXES, cache_key, contents, len(nodes))


def refresh_indexes(catalog: Catalog) -> None:
    """Rebuilds those that are old, all in this process."""
    index_files_and_modules(catalog)
    if cache_key := key_of_new_node_index(catalog):
        distinct: dict[str, Node] = {}
        for shard in catalog.shards(NODES.name):
            for node in read_nodes(catalog.folder, shard):
                seen = distinct.get(node.hash)
                distinct[node.hash] = merge_nodes([seen, node]) if seen else node
        write_node_index(catalog, cache_key, distinct.values())


def clashes_of_any_job(catalog: Catalog, more: Sequence[str], *, has_nodes: bool) -> list[str]:
    """What of the user's is in the way of the indexes, of our folders, or of `more` files."""
    has_nodes = has_nodes or any(catalog.shards(NODES.name))
    indexes = [index_name(table.name) for table in (FILES, MODULES, NODES)]
    in_our_folders = obstacles(
        catalog.folder, [f"{name}/-" for name in ("commits", "hlo", "tables")]
    )
    return [
        *Ownership(catalog).clashes([*more, *indexes, *[NODES_FILE] * has_nodes]),
        *in_our_folders,
    ]


def distinct_things(catalog: Catalog, key: str) -> int:
    """How many modules the `FILE_INDEXES` list, or how many nodes the `NODE_INDEXES` do."""
    entry = catalog.latest.get(key)
    return entry.size if isinstance(entry, IndexEntry) else 0


def _is_fresh(catalog: Catalog, key: str, cache_key: str) -> bool:
    entry = catalog.latest.get(key)
    return (
        isinstance(entry, IndexEntry)
        and entry.cache_key == cache_key
        and all(catalog.folder.size_of(name) == stamp.size for name, stamp in entry.files.items())
    )


def _publish(
    catalog: Catalog, key: str, cache_key: str, contents: Mapping[str, bytes], size: int
) -> None:
    folder = catalog.folder
    if Ownership(catalog).clashes(list(contents)):
        catalog.refresh()  # A duplicate of this bundle may have just written them.
        refuse_clashes(folder, Ownership(catalog).clashes(list(contents)))
    stamps = {name: Stamp.of(data) for name, data in contents.items()}
    entry = IndexEntry(
        key=key,
        sequence=next_sequence(catalog.latest.get(key)),
        cache_key="",
        files=stamps,
        size=size,
    )
    if NODES_FILE in contents:  # It has no signature, so only a commit can show that it is ours.
        commit_entries(folder, [entry])
    for name, data in contents.items():
        folder.write_bytes(name, data)
    commit_entries(folder, [entry.replace(sequence=next_sequence(entry), cache_key=cache_key)])
    catalog.refresh()
    delete_unwanted_files(catalog, modules_too=False)
    delete_superseded_commits(catalog)


def _key_of_files(sources: Iterable[SourceEntry]) -> str:
    return cache_key_of(sources, FILES.version, MODULES.version)


def _indexed_modules(catalog: Catalog) -> tuple[set[str], list[Any]]:
    """The keys of the entries in the index, and its rows. Nothing unless they are all current."""
    if index := catalog.latest.get(FILE_INDEXES):
        older = [e for e in catalog.current(SourceEntry).values() if e.sequence < index.sequence]
        if _is_fresh(catalog, FILE_INDEXES, _key_of_files(older)):
            rows = list(fastavro.reader(io.BytesIO(catalog.folder.read(index_name(MODULES.name)))))
            # Another job may have just replaced it.
            if len(rows) == sum((entry.rows or {}).get(MODULES.name, 0) for entry in older):
                return {entry.key for entry in older}, rows
    return set(), []


def _file_rows(entries: Sequence[SourceEntry]) -> Iterator[dict[str, Any]]:
    for at in range(0, len(entries), _ENTRIES_AT_A_TIME):
        columns = file_columns(entries[at : at + _ENTRIES_AT_A_TIME])
        yield from (
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        )


def _avro(table: Table[Any], names: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    fields = [
        {"name": field.name, "type": ["null", _avro_type(field.type)]}
        for field in columns_of(table, *names)
    ]
    schema = {"type": "record", "namespace": "xfleet", "name": table.name, "fields": fields}
    file = io.BytesIO()
    fastavro.writer(
        file, schema, rows, "deflate", sync_marker=AVRO_SYNC_MARKER, disable_tuple_notation=True
    )
    return file.getvalue()


def _avro_type(arrow_type: pa.DataType) -> object:
    if pa.types.is_list(arrow_type):
        return {"type": "array", "items": _avro_type(arrow_type.value_type)}
    return {pa.int64(): "long", pa.float64(): "double", pa.bool_(): "boolean"}.get(
        arrow_type, "string"
    )
