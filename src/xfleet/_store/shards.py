"""Writes the rows of many inputs as one shard a table, and reads shards back."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from xfleet._arrow import Columns, labels
from xfleet._errors import StorageError
from xfleet._store.catalog import Catalog, Commit, Entry, Shard, new_commit_id
from xfleet._store.folder import Folder, shard_name
from xfleet._store.storage import retried
from xfleet._store.tables import COLUMNS, ORIGIN, SCHEMAS, batch, printable

_ROW_GROUP_BYTES = 8 << 20
_BYTES_OF_A_ROW = 400  # Rough figures, for what waits in memory.
_BYTES_OF_A_BATCH = 8000


class PendingCommit:
    """Rows that nobody can see until `finish`."""

    def __init__(self, folder: Folder) -> None:
        self.entries: list[Entry] = []
        self._folder = folder
        self._id = new_commit_id()
        self._spools: dict[str, _Spool] = {}

    def add(self, table: str, entry: Entry, columns: Columns) -> None:
        if size := len(next(iter(columns.values()))):
            origin = printable(entry.path), self._id, entry.run, entry.host
            self._spool(table).add(origin, columns, size)

    def copy(self, shard: Shard) -> None:
        """Takes over the current rows of an earlier commit's shard."""
        for rows in read_shard(self._folder, shard):
            self._spool(shard.table).copy(rows, self._id)

    def finish(self) -> Commit:
        sizes = {
            table: self._folder.write(shard_name(table, self._id), spool.copy_to, durable=True)
            for table, spool in self._spools.items()
        }
        commit = Commit(self._id, sizes, self.entries)
        commit.write(self._folder)
        for spool in self._spools.values():
            spool.file.close()
        return commit

    def _spool(self, table: str) -> "_Spool":
        if table not in self._spools:
            self._spools[table] = _Spool(table)
        return self._spools[table]


class _Spool:
    """A Parquet file that grows on the local disk, so that publishing it can be retried."""

    def __init__(self, table: str) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self._table, schema = table, SCHEMAS[table]
        self._writer = pq.ParquetWriter(
            self.file,
            schema,
            compression="snappy",
            write_statistics=["run", "host"],
            write_batch_size=1 << 14,
            store_schema=False,
            use_dictionary=[field.name for field in schema if field.type != pa.int64()],
        )
        self._empty()

    def add(self, origin: tuple[str | None, ...], columns: Columns, size: int) -> None:
        """A table's rows come as arrays or as Python values, but always the same way."""
        self._origins.append(origin)
        self._sizes.append(size)
        if isinstance(next(iter(columns.values())), list | tuple):
            # Converting them costs more for each call than for each row, so they wait.
            for name, values in self._values.items():
                values += columns.get(name) or [None] * size
            self._grew(size * _BYTES_OF_A_ROW)
        else:
            self._batches.append(rows := batch(self._table, columns))
            self._grew(rows.get_total_buffer_size() + _BYTES_OF_A_BATCH)

    def copy(self, rows: pa.Table, commit_id: str) -> None:
        column = labels([commit_id], np.zeros(len(rows), np.int32))
        self._copied.append(rows.set_column(1, "commit_id", column))
        self._grew(rows.get_total_buffer_size() + _BYTES_OF_A_BATCH)

    def copy_to(self, target: IO[bytes]) -> None:
        self._flush()
        self._writer.close()
        self.file.seek(0)
        shutil.copyfileobj(self.file, target)

    def _empty(self) -> None:
        self._origins: list[tuple[str | None, ...]] = []
        self._sizes: list[int] = []
        self._values: dict[str, list[object]] = {name: [] for name in COLUMNS[self._table]}
        self._batches: list[pa.RecordBatch] = []
        self._copied: list[pa.Table] = []
        self._bytes = 0

    def _grew(self, by: int) -> None:
        self._bytes += by
        if self._bytes > _ROW_GROUP_BYTES:
            self._flush()

    def _flush(self) -> None:
        tables = self._copied
        if self._origins:
            source = np.repeat(np.arange(len(self._sizes), dtype=np.int32), self._sizes)
            origin = [labels(values, source) for values in zip(*self._origins, strict=True)]
            own = pa.Table.from_batches(self._batches or [batch(self._table, self._values)]).columns
            tables.append(pa.table(origin + own, schema=SCHEMAS[self._table]))
        self._empty()
        if not tables:
            return
        try:
            self._writer.write_table(pa.concat_tables(tables).combine_chunks())
        except OSError as error:
            raise StorageError(f"cannot write in {tempfile.gettempdir()}: {error}") from error


def read_table(catalog: Catalog, table: str, columns: Sequence[str]) -> Iterator[pa.Table]:
    for shard in catalog.shards(table):
        yield from read_shard(catalog.folder, shard, columns)


def read_shard(
    folder: Folder, shard: Shard, columns: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    """The current rows of a shard, a row group at a time."""
    schema = SCHEMAS[shard.table]
    names = list(columns or schema.names)
    repeating = [field.name for field in schema if field.type == ORIGIN["path"]]
    superseded = {printable(path) for path in shard.superseded}
    path = folder.path(shard.name)

    def read(group: int) -> tuple[pa.Table, int]:
        with folder.storage.open(path) as file:
            parquet = pq.ParquetFile(file, read_dictionary=repeating, pre_buffer=False)
            rows = parquet.read_row_group(group, sorted({"path", *names}), use_threads=False)
            return rows, parquet.num_row_groups

    group, groups = 0, 1
    while group < groups:
        rows, groups = retried(lambda: read(group), f"read {path}")  # noqa: B023
        group += 1
        if superseded:
            paths = rows["path"].combine_chunks()
            is_current = np.array([p not in superseded for p in paths.dictionary.to_pylist()])
            rows = rows.filter(is_current[paths.indices.to_numpy()])
        yield rows.select(names).cast(pa.schema([schema.field(name) for name in names]))
