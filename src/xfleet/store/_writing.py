"""Writes the rows of many entries as one shard a table, and then the commit."""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any, TypeVar, cast

import pyarrow as pa
import pyarrow.parquet as pq

from xfleet import StorageError
from xfleet.measures import MODULES
from xfleet.storage import failure
from xfleet.store._commits import Commit, ShardInfo, as_footer, new_commit_id
from xfleet.store._entries import AnyEntry, Entry, SourceEntry
from xfleet.store._files import FILES
from xfleet.store._folder import Folder, shard_name
from xfleet.store._shards import ShardReader
from xfleet.tables import INTEGER, Table, conformed, in_runs, labels, repeated

_ROW_GROUP_BYTES = 8 << 20
_BYTES_OF_A_BATCH = 8000  # Roughly, besides its buffers.
_DISTINCT = "by_step", "graph", "replayable"  # Large cells, which a dictionary would only copy.

Part = TypeVar("Part")
TableRows = tuple[Table[Any], Iterable[pa.RecordBatch]]


class PendingCommit:
    """Entries and rows that nobody can see until `finish`."""

    def __init__(self, folder: Folder, *, replacing: Iterable[str] = ()) -> None:
        """`replacing` has the ids of the commits that it takes rows from."""
        self.entries: list[Entry] = []
        self._folder = folder
        self._id = new_commit_id(replacing)
        self._spools: dict[str, _Spool] = {}
        self._modules: dict[str, int] = {}

    def add(self, entry: Entry, tables: Iterable[TableRows] = ()) -> None:
        """Adds an entry with its rows. If building those fails, neither counts."""
        counts: dict[str, int] = {}
        versions = dict(entry.versions)
        try:
            for table, batches in tables:
                versions[table.name] = table.version
                for rows in batches:
                    counts[table.name] = counts.get(table.name, 0) + len(rows)
                    self._spool(table.name, table.written_schema).add([entry], [len(rows)], rows)
                    self._note_modules(table.name, rows)
        except Exception:
            for name in counts.keys() & self._spools.keys():
                self._spools[name].void.append(entry.key)
            raise
        self._enter(entry, counts, versions)

    def add_unbuilt(
        self, entry: SourceEntry, table: Table[Sequence[Part]], part: Part, count: int
    ) -> None:
        """For `count` rows that are sure to build. Those of many entries are built at once."""
        if count:
            self._spool(table.name, table.stored_schema).add_unbuilt(entry, table, part, count)
        counts = {table.name: count} if count else {}
        self._enter(entry, counts, {**entry.versions, table.name: table.version})

    def _enter(self, entry: Entry, counts: dict[str, int], versions: dict[str, int]) -> None:
        if isinstance(entry, SourceEntry):
            counts[FILES.name], versions[FILES.name] = 1, FILES.version
        self.entries.append(entry.replace(rows=counts, versions=versions))

    def copy(self, table: str, shards: Sequence[ShardReader], now: Mapping[str, Entry]) -> None:
        """Takes over the rows of earlier shards, with every column that any of them has.

        `now` has the entries that the rows are to belong to, by the keys that they have had.
        """
        fields = pa.unify_schemas([shard.schema for shard in shards])
        schema = pa.schema([field.with_nullable(True) for field in fields])
        for shard in shards:
            for rows in shard.row_groups():
                paths = rows["path"].combine_chunks()
                which = paths.indices.to_numpy()
                entries = [now.get(key) for key in paths.dictionary.to_pylist()]
                origin = {
                    "path": labels([e.key if e else None for e in entries], which),
                    "run": labels([e.run if e else None for e in entries], which),
                    "host": labels([e.host if e else None for e in entries], which),
                    "commit_id": repeated(self._id, len(rows)),
                }
                rows = pa.table({name: rows[name] for name in rows.column_names} | origin)
                self._spool(table, schema).copy(conformed(rows, schema))
                self._note_modules(table, rows)

    def finish(self) -> Commit:
        tables = list(self._spools)
        shards = dict(zip(tables, self._folder.map(self._publish, tables), strict=True))
        entries = cast(list[AnyEntry], self.entries)
        commit = Commit(id=self._id, shards=shards, modules=self._modules, entries=entries)
        if sources := [entry for entry in self.entries if isinstance(entry, SourceEntry)]:
            spool = self._spool(FILES.name, FILES.stored_schema)
            for rows in FILES.batches(sources):
                spool.add(sources, [1] * len(sources), rows)
            spool.annotate(as_footer(commit))
            commit = commit.with_shard(FILES.name, self._publish(FILES.name))
        commit.write(self._folder)
        return commit

    def _publish(self, table: str) -> ShardInfo:
        spool = self._spools[table]
        with spool.close() as file:
            name = shard_name(table, self._id)
            size = self._folder.write(name, lambda to: _copy(file, to), durable=True)
        return ShardInfo(size, tuple(spool.void))

    def _spool(self, table: str, schema: pa.Schema) -> "_Spool":
        if table not in self._spools:
            self._spools[table] = _Spool(schema, self._id)
        return self._spools[table]

    def _note_modules(self, table: str, rows: pa.RecordBatch | pa.Table) -> None:
        if table == MODULES.name:
            self._modules |= module_sizes(rows)


def commit_entries(folder: Folder, entries: Sequence[Entry]) -> None:
    """For entries that have no rows."""
    if entries:
        pending = PendingCommit(folder)
        pending.entries += entries
        pending.finish()


def module_sizes(rows: pa.RecordBatch | pa.Table) -> dict[str, int]:
    return dict(zip(rows["sha256"].to_pylist(), rows["bytes"].to_pylist(), strict=True))


def _copy(source: IO[bytes], target: IO[bytes]) -> None:
    source.seek(0)
    shutil.copyfileobj(source, target)


class _Spool:
    """A Parquet file that grows on the local disk, so that publishing it can be retried."""

    def __init__(self, schema: pa.Schema, commit_id: str) -> None:
        self.void: list[str] = []
        self._schema, self._commit_id = schema, commit_id
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        integers = [field.name for field in schema if field.type == INTEGER]
        self._writer = pq.ParquetWriter(
            self._file,
            schema,
            compression="snappy",
            column_encoding=dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
            write_statistics=["run", "host"],
            write_batch_size=1 << 14,
            store_schema=False,
            use_dictionary=[name for name in schema.names if name not in {*integers, *_DISTINCT}],
        )
        self._empty()

    def add(self, entries: Sequence[Entry], counts: Sequence[int], rows: pa.RecordBatch) -> None:
        self._note_origins(entries, counts)
        self._batches.append(rows)
        self._grew(rows.get_total_buffer_size() + _BYTES_OF_A_BATCH)

    def add_unbuilt(self, entry: SourceEntry, table: Table[Any], part: object, count: int) -> None:
        """A spool takes its rows either so or as batches."""
        self._note_origins([entry], [count])
        self._unbuilt[table].append(part)
        self._grew(entry.size)

    def copy(self, rows: pa.Table) -> None:
        self._copied.append(rows)
        self._grew(rows.get_total_buffer_size() + _BYTES_OF_A_BATCH)

    def annotate(self, metadata: Mapping[str, str]) -> None:
        self._writer.add_key_value_metadata(metadata)

    def close(self) -> IO[bytes]:
        self._flush(is_last=True)
        return self._file

    def _note_origins(self, entries: Sequence[Entry], counts: Sequence[int]) -> None:
        """Those columns are filled in later, for a whole row group at once."""
        self._origins += ((e.key, self._commit_id, e.run, e.host) for e in entries)
        self._counts += counts

    def _empty(self) -> None:
        self._origins: list[tuple[str | None, ...]] = []
        self._counts: list[int] = []
        self._batches: list[pa.RecordBatch] = []
        self._unbuilt: dict[Table[Any], list[object]] = defaultdict(list)
        self._copied: list[pa.Table] = []
        self._bytes = 0

    def _grew(self, size: int) -> None:
        self._bytes += size
        if self._bytes > _ROW_GROUP_BYTES:
            self._flush(is_last=False)

    def _flush(self, is_last: bool) -> None:
        tables = self._copied
        for table, parts in self._unbuilt.items():
            self._batches += table.batches(parts)
        if self._batches:
            origin = [in_runs(values, self._counts) for values in zip(*self._origins, strict=True)]
            own = pa.Table.from_batches(self._batches).columns
            tables.append(pa.table(origin + own, schema=self._schema))
        self._empty()
        try:
            if tables:
                self._writer.write_table(pa.concat_tables(tables).combine_chunks())
            if is_last:
                self._writer.close()
                self._file.flush()
        # The rows of other entries are in it too, so neither is one input's fault.
        except OSError as error:
            raise failure(f"write in {tempfile.gettempdir()}", error) from error
        except (MemoryError, pa.ArrowException) as error:
            raise StorageError(f"cannot write in {tempfile.gettempdir()}: {error}") from error
