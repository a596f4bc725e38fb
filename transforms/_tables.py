"""Tables as elements of a pipeline, for any sink."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import apache_beam as beam
import pyarrow as pa

from xfleet.inputs import LoadedInput, entry_of, plain_rows, rejected, require_measures
from xfleet.results import table_named
from xfleet.store import Catalog, Folder, Shard, read_moving_shard
from xfleet.transforms._metrics import count_entry
from xfleet.transforms._storage import folder_of


def table_schema(table: str) -> pa.Schema:
    """Gives the schema of what `ToBatches` and `ReadTable` emit.

    Args:
        table: The table's name, such as `ops`.

    Returns:
        Its Arrow schema.

    Raises:
        UsageError: There is no such table.
    """
    return table_named(table).plain_schema


class ToBatches(beam.PTransform):
    """Extracts one table's rows from each input. It needs no output folder.

    Args:
        table: The name of a table whose rows come from a single file, such as `ops` or `steps`.

    Input:
        `LoadedInput`s. Profiles must have been through `MeasureProfiles`.

    Output:
        `pyarrow.Table`s with the schema `table_schema(table)`. A rejected input has no rows.

    Raises:
        UsageError: There is no such table.
    """

    def __init__(self, table: str) -> None:
        super().__init__()
        self._table = table_named(table, of_an_input=True).name

    def expand(self, loaded: beam.PCollection) -> beam.PCollection:
        return loaded | "Batches" >> beam.FlatMap(partial(_batches, table=self._table))


class ReadTable(beam.PTransform):
    """Reads the current rows of a stored table.

    Args:
        output: A job's output folder: a path or a URL. It is opened when the pipeline runs.
        table: The table's name, such as `ops`.

    Input:
        The pipeline.

    Output:
        `pyarrow.Table`s with the schema `table_schema(table)`.

    Raises:
        UsageError: There is no such table.
    """

    def __init__(self, output: str | os.PathLike[str], table: str) -> None:
        super().__init__()
        self._output, self._table = os.fspath(output), table_named(table).name

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        folder = folder_of(begin.pipeline, self._output)
        return (
            begin
            | beam.Impulse()
            | beam.FlatMap(_shards, folder, self._table).with_output_types(Any)
            | beam.Reshuffle()
            | beam.FlatMap(_stored_batches, folder)
        )


class ToRows(beam.PTransform):
    """Splits tables into rows, for sinks such as `WriteToParquet` and `WriteToBigQuery`.

    Input:
        `pyarrow.Table`s.

    Output:
        A dict per row.
    """

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        return batches | beam.FlatMap(_rows)


def _batches(loaded: LoadedInput, table: str) -> list[pa.Table]:
    require_measures(loaded)
    try:
        return list(plain_rows(loaded, table_named(table)))
    except Exception as error:
        count_entry(entry_of(rejected(loaded, error)), since=entry_of(loaded))
        return []


def _shards(_: bytes, folder: Folder, table: str) -> Iterator[tuple[str, Shard, list[str]]]:
    catalog = Catalog.of_output(folder)
    for shard in (s for name in table_named(table).stored_names for s in catalog.shards(name)):
        entries = catalog.commits[shard.commit_id].entries
        yield table, shard, [entry.key for entry in entries if entry.key not in shard.hidden]


def _stored_batches(part: Any, folder: Folder) -> Iterator[pa.Table]:
    table, shard, keys = part
    return read_moving_shard(folder, shard, keys, table_schema(table))


def _rows(batch: pa.Table) -> Iterator[dict[str, Any]]:
    return (row for some in batch.to_batches(max_chunksize=10_000) for row in some.to_pylist())
