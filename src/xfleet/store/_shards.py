"""Reads shards, whichever version of their table they hold."""

import io
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from xfleet.store._catalog import Catalog, Shard
from xfleet.store._entries import Entry
from xfleet.store._folder import DamagedFileError, Folder
from xfleet.tables import LABEL, TEXT, Table, conformed

E = TypeVar("E", bound=Entry)

REMOTE_PROTOCOL = "xfleet"  # By which DuckDB asks us for a shard in a bucket.
_READ_WHOLE_BYTES = 1 << 20  # Below this, one request costs less than a request for each part.
_OPENED_AT_ONCE = 32


class ShardFile(io.RawIOBase):
    """A shard as a file, in which each thread has a position of its own.

    DuckDB seeks and then reads, from several threads, on one handle.
    """

    def __init__(self, folder: Folder, name: str, size: int, whole: bytes | None = None) -> None:
        self._folder, self._name, self._size = folder, name, size
        # Not a threading.local: DuckDB's threads would lose that between the two calls.
        self._positions: dict[int, int] = {}
        self._whole = whole or (self._fetch(0, size) if size <= _READ_WHOLE_BYTES else None)

    def reopened(self) -> "ShardFile":
        """Another handle, which does not fetch again what this one holds."""
        return ShardFile(self._folder, self._name, self._size, self._whole)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._positions.get(threading.get_ident(), 0)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self.tell(), self._size)[whence]
        self._positions[threading.get_ident()] = position
        return position

    def read(self, size: int = -1) -> bytes:
        start = min(self.tell(), self._size)
        end = self.seek(self._size if size < 0 else min(start + size, self._size))
        return self._fetch(start, end - start) if self._whole is None else self._whole[start:end]

    def _fetch(self, start: int, size: int) -> bytes:
        try:
            data = self._folder.storage.read(self._folder.path(self._name), size, start=start)
        except FileNotFoundError:
            data = b""
        if len(data) < size:
            raise damage_to(self._folder, self._name, self._size)
        return data


def damage_to(folder: Folder, name: str, expected_size: int) -> DamagedFileError:
    return DamagedFileError.about(folder.path(name), folder.size_of(name), expected_size)


class ShardReader:
    """An open shard. Its text comes as dictionaries, since most of it repeats."""

    def __init__(self, folder: Folder, shard: Shard) -> None:
        self._folder, self.shard = folder, shard
        file = ShardFile(folder, shard.name, shard.size)
        with self._naming_damage():
            metadata = pq.read_metadata(file)
            fields = metadata.schema.to_arrow_schema()
            text = [field.name for field in fields if field.type == TEXT]
            self._parquet = pq.ParquetFile(
                file, metadata=metadata, read_dictionary=text, pre_buffer=False
            )
        self.footer: Mapping[bytes, bytes] = metadata.metadata or {}
        self.schema = _with_labels(fields)

    def row_groups(
        self,
        columns: Sequence[str] | None = None,
        within: Mapping[str, Collection[str | None]] | None = None,
    ) -> Iterator[pa.Table]:
        """The rows that count. They have `path`, and those of the columns that the shard has.

        `within` has the values that are wanted of some columns. Groups that lack them are skipped.
        """
        names = [name for name in self.schema.names if name in ("path", *(columns or [name]))]
        for group in range(self._parquet.num_row_groups):
            if not all(self._may_hold(group, *each) for each in (within or {}).items()):
                continue
            with self._naming_damage():
                rows = self._parquet.read_row_group(group, names, use_threads=False)
            if len(rows := _without(rows, self.shard.hidden)):
                yield rows

    def _may_hold(self, group: int, column: str, values: Collection[str | None]) -> bool:
        chunk = self._parquet.metadata.row_group(group).column(self.schema.get_field_index(column))
        if not (chunk.is_stats_set and (known := chunk.statistics).has_min_max):
            return True
        least, most = known.min, known.max
        return any(value is None or least <= value <= most for value in values)

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except PermissionError:
            raise
        except (pa.ArrowInvalid, OSError) as error:
            raise damage_to(self._folder, self.shard.name, self.shard.size) from error


def _with_labels(fields: Iterable[pa.Field]) -> pa.Schema:
    return pa.schema([f.with_type(LABEL) if f.type == TEXT else f for f in fields])


def _without(rows: pa.Table, keys: Collection[str]) -> pa.Table:
    if not keys or not len(rows):
        return rows
    paths = rows["path"].combine_chunks()
    is_kept = np.array([path not in keys for path in paths.dictionary.to_pylist()])
    is_kept = is_kept.take(paths.indices.to_numpy())
    edges = np.flatnonzero(np.diff(is_kept, prepend=False, append=False))
    if len(edges) == 2:  # One stretch, as when one host is wanted, needs no copy.
        return rows.slice(edges[0], edges[1] - edges[0])
    return rows.filter(is_kept)


def read_shard(folder: Folder, shard: Shard, schema: pa.Schema) -> Iterator[pa.Table]:
    """The rows of a shard that count, a row group at a time, with just those columns."""
    groups = ShardReader(folder, shard).row_groups(schema.names)
    return (conformed(rows, schema) for rows in groups)


def read_moving_shard(
    folder: Folder, shard: Shard, keys: Collection[str], schema: pa.Schema
) -> Iterator[pa.Table]:
    """The rows of some entries: from that shard, or from where `tidy` has moved them since."""
    if (
        folder.size_of(shard.name) is not None
        or shard.commit_id in (now := Catalog(folder)).commits
    ):
        yield from read_shard(folder, shard, schema)
        return
    for later in now.shards(shard.table):
        entries = now.commits[later.commit_id].entries
        others = {entry.key for entry in entries}.difference(keys)
        if len(others) < len(entries):
            yield from read_shard(folder, later._replace(hidden={*later.hidden, *others}), schema)


def read_shards(folder: Folder, shards: Sequence[Shard], schema: pa.Schema) -> Iterator[pa.Table]:
    """As `read_shard` does, but opening several at once."""
    for reader in _opened_in_turn(folder, shards):
        yield from (conformed(rows, schema) for rows in reader.row_groups(schema.names))


def rows_by_entry(
    catalog: Catalog, table: Table[Any], entries: Iterable[E], columns: Sequence[str]
) -> Iterator[tuple[E, pa.Table]]:
    """The rows of some entries, with those of each together in one chunk. Text is in dictionaries.

    An entry comes twice if an earlier release split its rows between two tables.
    """
    schema = _with_labels(map(table.stored_schema.field, columns))
    catalog, wanted = catalog.copy(), list(entries)
    for name in table.stored_names:
        pending = {entry.key: entry for entry in wanted if entry.may_have_rows_in(name)}
        while pending:
            try:
                yield from _rows_of_pending(catalog, name, pending, schema)
                break
            except DamagedFileError:
                if not catalog.refresh():  # Else `tidy` may have moved the rest.
                    raise


def _rows_of_pending(
    catalog: Catalog, table: str, pending: dict[str, E], schema: pa.Schema
) -> Iterator[tuple[E, pa.Table]]:
    """Takes each entry out of `pending` as it comes."""
    within = {name: {getattr(e, name) for e in pending.values()} for name in ("run", "host")}
    shards = []
    for shard in catalog.shards(table, within["run"]):
        keys = {entry.key for entry in catalog.commits[shard.commit_id].entries}
        if (keys & pending.keys()).difference(shard.hidden):
            shards.append(shard._replace(hidden={*shard.hidden, *(keys - pending.keys())}))
    for reader in _opened_in_turn(catalog.folder, shards):
        pieces = (p for rows in reader.row_groups(schema.names, within) for p in _by_path(rows))
        for key, of_entry in groupby(pieces, key=itemgetter(0)):
            rows = pa.concat_tables(conformed(piece, schema) for _, piece in of_entry)
            yield pending.pop(key), rows.combine_chunks()


def _opened_in_turn(folder: Folder, shards: Sequence[Shard]) -> Iterator[ShardReader]:
    for at in range(0, len(shards), _OPENED_AT_ONCE):
        yield from open_shards(folder, shards[at : at + _OPENED_AT_ONCE])


def _by_path(rows: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    paths = rows["path"].combine_chunks()
    starts = np.flatnonzero(np.diff(paths.indices.to_numpy(), prepend=-1)).tolist()
    for start, end in pairwise([*starts, len(rows)]):
        yield paths[start].as_py(), rows.slice(start, end - start)


def open_shards(folder: Folder, shards: Sequence[Shard]) -> list[ShardReader]:
    return folder.map(lambda shard: ShardReader(folder, shard), shards)


def columns_of(table: Table[Any], *names: str) -> pa.Schema:
    return pa.schema([table.plain_schema.field(name) for name in names])
