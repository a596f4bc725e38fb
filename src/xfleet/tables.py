"""What a table is: a spec that says what its rows mean, and how they are built."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import getitem
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Source = TypeVar("Source")
Record = TypeVar("Record")
Columns = Mapping[str, Any]  # Lists, NumPy arrays or Arrow arrays, all of one length.

BOOLEAN = pa.bool_()
BYTES = pa.binary()
FLOAT = pa.float64()
INTEGER = pa.int64()
LABEL = pa.dictionary(pa.int32(), pa.string())  # Text that repeats. Plain text in a file.
LONG_TEXT = pa.large_string()
TEXT = pa.string()
TEXT_BY_TEXT = pa.map_(TEXT, TEXT)
TEXTS = pa.list_(TEXT)

# Every stored row starts with these. `path` is the key of the entry that the row belongs to.
ORIGIN = pa.schema(dict.fromkeys(["path", "commit_id", "run", "host"], LABEL))


class Column(NamedTuple):
    name: str
    type: pa.DataType
    meaning: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Table(Generic[Source]):
    """Columns may be added, but never removed or given another type."""

    name: str
    version: int
    """Raise it when `build` gives other rows than before. A rerun then builds them again."""
    row: str
    """What one row is."""
    columns: Sequence[Column]
    build: Callable[[Source], Iterable[Columns]]
    """The rows of one source, in any number of pieces. A column that is left out is null."""
    view: str | None = "SELECT * EXCLUDE (path, commit_id) FROM {rows}"
    """What users query, given the stored rows. Those of another table are `stored.NAME`."""
    view_columns: Sequence[Column] = ()
    """Those that only the view has."""
    never_null: Sequence[str] = ()
    """Stored columns that are so in new rows. Parquet writes those in two thirds of the time."""
    former_parts: Sequence[str] = ()
    """The tables in which earlier releases stored some of these rows."""

    @property
    def stored_names(self) -> list[str]:
        return [self.name, *self.former_parts]

    @property
    def view_sql(self) -> str:
        return (self.view or "{rows}").format(rows=f"stored.{self.name}")

    @cached_property
    def own_schema(self) -> pa.Schema:
        return pa.schema([(column.name, column.type) for column in self.columns])

    @cached_property
    def stored_schema(self) -> pa.Schema:
        return pa.schema([*ORIGIN, *self.own_schema])

    @cached_property
    def written_schema(self) -> pa.Schema:
        fields = self.stored_schema
        return pa.schema(
            [field.with_nullable(field.name not in self.never_null) for field in fields]
        )

    @cached_property
    def plain_schema(self) -> pa.Schema:
        """For other programs: with no `commit_id`, and no dictionaries."""
        fields = (field for field in self.stored_schema if field.name != "commit_id")
        return pa.schema([f.with_type(TEXT) if f.type == LABEL else f for f in fields])

    def batches(self, source: Source) -> Iterable[pa.RecordBatch]:
        """What `build` gives, with the columns of `own_schema`. No batch is empty."""
        for columns in self.build(source):
            if unknown := columns.keys() - self.own_schema.names:
                raise ValueError(f"{self.name} has no column {min(unknown)}")
            if size := len(next(iter(columns.values()))):
                arrays = [
                    columns[name] if name in columns else pa.nulls(size, type)
                    for name, type, _ in self.columns
                ]
                yield pa.record_batch(arrays, schema=self.own_schema)


def conformed(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Rows of any version of a table, with just those columns. The ones that they lack are null."""
    present = set(rows.column_names)
    columns = [rows[f.name] if f.name in present else pa.nulls(len(rows), f.type) for f in schema]
    return pa.table(columns, schema=schema)


def labels(values: Sequence[str | None], indices: NDArray[np.integer]) -> pa.DictionaryArray:
    """`values[indices]`, without a copy of the text for each row."""
    return labels_at(pa.array(values, pa.string()).dictionary_encode(), indices)


def labels_at(values: pa.DictionaryArray, indices: NDArray[np.integer]) -> pa.DictionaryArray:
    """As `values.take(indices)`, in a third of the time."""
    codes = values.indices.fill_null(-1) if values.null_count else values.indices
    codes = codes.to_numpy().take(indices)
    if values.null_count and codes.min(initial=0) < 0:
        return values.take(indices)
    return pa.DictionaryArray.from_arrays(codes, values.dictionary, safe=False)


def in_runs(values: Sequence[str | None], lengths: Sequence[int]) -> pa.DictionaryArray:
    """Each value so many times."""
    if len(set(values)) == 1:
        return repeated(values[0], sum(lengths))
    return labels(values, np.arange(len(lengths)).repeat(lengths))


def repeated(value: str | None, times: int) -> pa.DictionaryArray:
    if value is None:
        return pa.nulls(times, LABEL)
    return pa.DictionaryArray.from_arrays(np.zeros(times, np.int32), [value], safe=False)


def by_column(records: Sequence[Any], columns: Sequence[Column]) -> Columns:
    """Of some dicts that have a key for every column, or objects that have an attribute."""
    field = getitem if records and isinstance(records[0], dict) else getattr
    return {column.name: [field(record, column.name) for record in records] for column in columns}


def packed(record: object) -> bytes:
    """For a cell, as compressed MessagePack. Its arrays must have one dimension."""
    cell = pa.BufferOutputStream()
    with pa.CompressedOutputStream(cell, "zstd") as stream:
        stream.write(msgspec.msgpack.encode(record, enc_hook=_type_and_bytes))
    return bytes(cell.getvalue())


def _type_and_bytes(array: NDArray[Any]) -> tuple[str, memoryview]:
    return array.dtype.str, np.ascontiguousarray(array).data


def unpacked(kind: type[Record], cell: pa.BinaryScalar) -> Record:
    """Its arrays cannot be written to."""
    data = pa.input_stream(cell.as_buffer(), compression="zstd").read()
    return msgspec.msgpack.decode(data, type=kind, dec_hook=lambda _, a: np.frombuffer(a[1], a[0]))
