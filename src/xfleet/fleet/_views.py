"""An output folder as DuckDB views, with one current row a thing."""

import glob
import os
from collections.abc import Mapping, Sequence
from typing import Any

import duckdb
import pyarrow as pa

from xfleet._errors import XfleetError
from xfleet._store.catalog import Catalog
from xfleet._store.folder import Folder
from xfleet._store.storage import Storage, is_url
from xfleet._store.tables import SCHEMAS, printable

_PLAIN = "SELECT * EXCLUDE (path, commit_id) FROM {rows}"
_VIEWS = {
    "files": """
        SELECT path, kind, run, host, status, reason, events, events_dropped,
               * EXCLUDE (path, commit_id, kind, run, host, status, reason, events, events_dropped)
               REPLACE (if(
                   device_events = 0 AND max(device_events) OVER (PARTITION BY run) > 0,
                   list_append(warnings, 'it has no device events, unlike other hosts of its run'),
                   warnings
               ) AS warnings)
        FROM {rows}
    """,
    "events": """
        SELECT * EXCLUDE (path, commit_id) REPLACE (args::JSON AS args),
               make_timestamp(wall_clock_ns // 1000) AS wall_time
        FROM {rows}
    """,
    "estimates": "SELECT run AS model, * EXCLUDE (path, commit_id, run, host) FROM {rows}",
    "replays": "SELECT * EXCLUDE (path, commit_id, run, host) FROM {rows}",
    "nodes": """
        SELECT hash, min(op) AS op, sum(occurrences)::BIGINT AS occurrences,
               min(input_shapes) AS input_shapes, min(input_dtypes) AS input_dtypes,
               list_sort(list_distinct(flatten(list(DISTINCT devices)))) AS devices
        FROM {rows} GROUP BY hash
    """,
}


class Fleet:
    """The results in a local output folder. It may be read while a job writes to it."""

    def __init__(self, output: str | os.PathLike[str]) -> None:
        self._open(Folder.at(Storage(), os.fspath(output)))

    @classmethod
    def _of(cls, folder: Folder, catalog: Catalog | None = None) -> "Fleet":
        fleet = cls.__new__(cls)
        fleet._open(folder, catalog)
        return fleet

    def _open(self, folder: Folder, catalog: Catalog | None = None) -> None:
        folder.check_format()
        self._catalog = catalog or Catalog(folder)
        self._connection = _connect(self._catalog)

    def sql(self, query: str, parameters: Mapping[str, Any] | None = None) -> pa.Table:
        """Runs a DuckDB query over the views. `$name` in it stands for a parameter."""
        while True:
            try:
                result = self._connection.sql(query, params=parameters)
                return pa.table({}) if result is None else result.to_arrow_table()
            except duckdb.Error as error:
                if not self._was_tidied():
                    raise XfleetError(str(error)) from None

    def _rows(self, query: str, **parameters: Any) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = self.sql(query, parameters).to_pylist()
        return rows

    def _was_tidied(self) -> bool:
        """Catches up if a running job has replaced shards that the views rest on."""
        before = set(self._catalog.commits)
        self._catalog.refresh()
        if before <= set(self._catalog.commits):
            return False
        self._connection = _connect(self._catalog)
        return True


def _connect(catalog: Catalog) -> duckdb.DuckDBPyConnection:
    while True:
        try:
            return _create_views(catalog)
        except duckdb.Error as error:
            before = list(catalog.commits)
            catalog.refresh()
            if before == list(catalog.commits):
                raise XfleetError(f"cannot read {catalog.folder.root}: {error}") from None


def _create_views(catalog: Catalog) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false; CREATE SCHEMA stored")
    root = glob.escape(catalog.folder.root) + "/"
    if is_url(root):
        from xfleet.fleet._remote import PROTOCOL, ShardFileSystem

        connection.register_filesystem(ShardFileSystem(catalog))
        root = f"{PROTOCOL}://"

    for table, schema in SCHEMAS.items():
        shards = list(catalog.shards(table))
        if shards:
            files = _literals([root + shard.name for shard in shards])
            source = f"read_parquet([{files}], hive_partitioning = false)"
        else:
            columns = (f'NULL::{_sql_type(field.type)} AS "{field.name}"' for field in schema)
            source = f"(SELECT {', '.join(columns)} LIMIT 0)"
        if stale := [s.commit_id + printable(path) for s in shards for path in s.superseded]:
            source += f" WHERE commit_id || path NOT IN (SELECT unnest([{_literals(stale)}]))"
        view = _VIEWS.get(table, _PLAIN).format(rows=f"stored.{table}")
        connection.execute(f"CREATE VIEW stored.{table} AS FROM {source}")
        connection.execute(f"CREATE VIEW {table} AS {view}")
    return connection


def _literals(texts: Sequence[str]) -> str:
    """A view cannot have parameters."""
    return ", ".join("'" + text.replace("'", "''") + "'" for text in texts)


def _sql_type(arrow_type: pa.DataType) -> str:
    if pa.types.is_list(arrow_type):
        return "VARCHAR[]"
    types = {pa.int64(): "BIGINT", pa.float64(): "DOUBLE", pa.binary(): "BLOB"}
    return types.get(arrow_type, "VARCHAR")
