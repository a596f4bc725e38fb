"""The current rows of a folder as DuckDB views."""

import glob
import os
import re
import stat
import tempfile
import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from xfleet import XfleetError
from xfleet.storage import is_url
from xfleet.store._catalog import Catalog, Shard
from xfleet.store._entries import SourceEntry
from xfleet.store._files import FILES, file_rows
from xfleet.store._shards import REMOTE_PROTOCOL, ShardReader
from xfleet.tables import Table

if TYPE_CHECKING:  # It takes 20 MB, and a worker that reads profiles has no use for it.
    import duckdb

_LISTS_VIEWS = re.compile(
    r"\b(show|describe|pragma|export|duckdb_\w+|information_schema|pg_\w+|sqlite_\w+)\b", re.I
)
_MANY_SHARDS = 32  # Past which the rows of `files` are sooner made from the entries.
_SQL_TYPES = {pa.int64(): "BIGINT", pa.float64(): "DOUBLE", pa.binary(): "BLOB", pa.bool_(): "BOOL"}

# By default each connection may take 80% of the memory, and a job's workers all have one.
_SETTINGS: dict[str, Any] = {"autoinstall_known_extensions": False, "memory_limit": "25%"}


class Views:
    """For one thread at a time. `stored.NAME` has a table's rows, and `NAME` is its view."""

    def __init__(
        self, catalog: Catalog, tables: Sequence[Table[Any]], runs: Collection[str] | None = None
    ) -> None:
        """With `runs`, the views have only their rows, and no other shard is opened."""
        self.catalog, self.tables, self._runs = catalog, tables, runs
        self._defined: dict[str, list[Shard]] = {}
        self._defined_for: dict[str, object] = {}  # The catalog's entries at that time.
        self._substitutes: dict[str, Collection[str]] = {}
        self._shard_sizes: dict[str, int] = {}

    @cached_property
    def _connection(self) -> "duckdb.DuckDBPyConnection":
        """Opening one takes as long as several queries."""
        import duckdb

        connection = duckdb.connect(config={**_SETTINGS, "temp_directory": _spill_folder()})
        connection.execute(
            "SET enable_progress_bar = false; CREATE SCHEMA stored; CREATE SCHEMA unstored"
        )
        if self._runs is not None:
            # Our own queries put the small side of a join on the right. DuckDB's guess of which
            # that is, from the first of many shards, can cost it gigabytes.
            connection.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
        if is_url(self.catalog.folder.root):
            from xfleet.store._duckdb_files import ShardFileSystem

            connection.register_filesystem(ShardFileSystem(self.catalog.folder, self._shard_sizes))
        return connection

    def named_in(self, query: str) -> list[Table[Any]]:
        words = set(re.findall(r"\w+", query.lower()))
        return [table for table in self.tables if table.name in words]

    def stored_in(self, view: str) -> list[Table[Any]]:
        return self.named_in(" ".join(re.findall(r"stored\.(\w+)", view)))

    def sql(self, query: str, parameters: Mapping[str, Any] | None = None) -> pa.Table:
        """Setting a view up takes time, so that is left until a query names it, or lists all."""
        import duckdb

        while True:
            is_listing = _LISTS_VIEWS.search(query)
            for table in (t for t in self.tables if is_listing or t.name in self._defined_for):
                with suppress(duckdb.IOException):  # A shard is missing. Other views still work.
                    self._define(table)
            try:
                for table in self.named_in(query):
                    self._define(table)
                result = self._connection.sql(query, params=parameters)
                return pa.table({}) if result is None else _plain_numbers(result.to_arrow_table())
            except duckdb.Error as error:
                if (shard := self._shard_named_in(str(error))) is None:
                    raise XfleetError(str(error)) from None
                self.catalog.refresh()  # A running job may have replaced it.
                if shard.name in (each.name for each in self.catalog.shards(shard.table)):
                    raise self._fault_of(shard, error) from None

    def rows(self, query: str, **parameters: Any) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = self.sql(query, parameters).to_pylist()
        return rows

    def substitute(self, table: Table[Any], runs: Collection[str], rows: pa.Table) -> None:
        """Shows other rows, of its `stored_schema`, in place of what a table has of some runs."""
        if not (runs or self._substitutes.get(table.name)):
            return
        self._hold(table, rows)
        self._substitutes[table.name] = runs
        self._defined_for = dict.fromkeys(self._defined_for)  # Any view may rest on it.

    def _hold(self, table: Table[Any], rows: pa.Table) -> str:
        self._connection.execute(f"DROP TABLE IF EXISTS unstored.{table.name}")
        self._connection.from_arrow(rows).create(f"unstored.{table.name}")
        return f"unstored.{table.name}"

    def _define(self, table: Table[Any]) -> None:
        if self._defined_for.get(table.name) is self.catalog.latest:
            return
        view = table.view_sql
        self._connection.execute(f"DROP VIEW IF EXISTS {table.name}")
        for each in self.stored_in(view):
            self._define_stored(each)
        if table.view:
            self._connection.execute(f"CREATE VIEW {table.name} AS {view}")
        self._defined_for[table.name] = self.catalog.latest

    def _define_stored(self, table: Table[Any]) -> None:
        if self._defined_for.get(name := f"stored.{table.name}") is self.catalog.latest:
            return
        shards = [s for name in table.stored_names for s in self.catalog.shards(name, self._runs)]
        self._shard_sizes.update((shard.name, shard.size) for shard in shards)
        self._defined[table.name] = shards
        rows = self._current_rows(table, shards)
        self._connection.execute(f"DROP VIEW IF EXISTS {name}; CREATE VIEW {name} AS {rows}")
        self._defined_for[name] = self.catalog.latest

    def _current_rows(self, table: Table[Any], shards: Sequence[Shard]) -> str:
        source = f"({_nulls(table)} LIMIT 0)"
        if table is FILES and len(shards) > _MANY_SHARDS and self.catalog.is_of_this_format:
            entries = self.catalog.current(SourceEntry).values()
            wanted = [entry for entry in entries if self._runs is None or entry.run in self._runs]
            source = self._hold(table, file_rows(wanted))
        elif shards:
            # With the columns spelt out, no shard is opened yet, and one that lacks some has nulls.
            columns = ", ".join(map(_column, table.stored_schema))
            root = self.catalog.folder.root
            prefix = f"{REMOTE_PROTOCOL}://" if is_url(root) else f"{glob.escape(root)}/"
            files = _list(prefix + shard.name for shard in shards)
            source = f"read_parquet({files}, schema = MAP {{{columns}}}, hive_partitioning = false)"
        conditions = ["true"]
        if self._runs is not None:
            conditions.append(f"run IN {_list(self._runs)}")
        if hidden := [shard.commit_id + key for shard in shards for key in shard.hidden]:
            conditions.append(f"commit_id || path NOT IN (SELECT unnest({_list(hidden)}))")
        rows = f"FROM {source} WHERE {' AND '.join(conditions)}"
        if runs := self._substitutes.get(table.name):
            rows += f" AND run NOT IN {_list(runs)} UNION ALL FROM unstored.{table.name}"
        return rows

    def _shard_named_in(self, message: str) -> Shard | None:
        return next((s for some in self._defined.values() for s in some if s.name in message), None)

    def _fault_of(self, shard: Shard, error: Exception) -> XfleetError:
        """Reads the shard ourselves, so that a failing disk is not taken for a damaged file."""
        try:
            for _ in ShardReader(self.catalog.folder, shard).row_groups():
                pass
        except XfleetError as fault:
            return fault
        return XfleetError(str(error))


def _plain_numbers(rows: pa.Table) -> pa.Table:
    """DuckDB's sums are decimals, which pandas would hold as objects."""
    for at, field in enumerate(rows.schema):
        if pa.types.is_decimal(field.type):
            column = rows[at].cast(pa.string()).cast(pa.float64())  # Text keeps 0.1 as it is.
            if not field.type.scale:
                with suppress(pa.ArrowInvalid):  # Past 64 bits, it stays a float.
                    column = rows[at].cast(pa.int64())
            rows = rows.set_column(at, field.name, column)
    return rows


def _spill_folder() -> str:
    """DuckDB makes it if a query outgrows its memory, and removes it again. Only we may read it."""
    parent = os.path.join(tempfile.gettempdir(), f"xfleet-of-{os.getuid()}")
    os.makedirs(parent, mode=0o700, exist_ok=True)
    about = os.lstat(parent)
    if (about.st_uid, about.st_mode) != (os.getuid(), stat.S_IFDIR | 0o700):
        parent = tempfile.mkdtemp(prefix="xfleet-")  # Another user has taken the name.
    return os.path.join(parent, uuid.uuid4().hex)


def _column(field: pa.Field) -> str:
    name = _literal(field.name)
    return f"{name}: {{name: {name}, type: '{_sql_type(field.type)}', default_value: NULL}}"


def _nulls(table: Table[Any]) -> str:
    columns = (f'NULL::{_sql_type(field.type)} AS "{field.name}"' for field in table.stored_schema)
    return f"SELECT {', '.join(columns)}"


def _literal(text: str) -> str:
    """A view cannot have parameters."""
    return "'" + text.replace("'", "''") + "'"


def _list(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(_literal, texts))}]"


def _sql_type(arrow_type: pa.DataType) -> str:
    if pa.types.is_map(arrow_type):
        return f"MAP({_sql_type(arrow_type.key_type)}, {_sql_type(arrow_type.item_type)})"
    if pa.types.is_list(arrow_type):
        return f"{_sql_type(arrow_type.value_type)}[]"
    return _SQL_TYPES.get(arrow_type, "VARCHAR")
