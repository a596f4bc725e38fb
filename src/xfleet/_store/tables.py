"""The columns of each table. docs/output.md says what they mean."""

import os
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

Columns = Mapping[str, Any]  # Lists, NumPy arrays or Arrow arrays, all of one length.

_TEXT = pa.string()
_LABEL = pa.dictionary(pa.int32(), _TEXT)  # Text that repeats. Plain text in the file.
_INTEGER = pa.int64()
_TEXTS = pa.list_(_TEXT)

# Every row starts with these.
ORIGIN = {"path": _LABEL, "commit_id": _LABEL, "run": _LABEL, "host": _LABEL}

COLUMNS: dict[str, dict[str, pa.DataType]] = {
    "files": {
        "kind": _TEXT,
        "status": _TEXT,
        "reason": _TEXT,
        "warnings": _TEXTS,
        "bytes": _INTEGER,
        "events": _INTEGER,
        "events_dropped": _INTEGER,
        "dropped_from_ps": _INTEGER,
        "device_events": _INTEGER,
        "records": _INTEGER,
        "time_base_ns": _INTEGER,
        "wall_clock_ns": _INTEGER,
        "traces": _TEXTS,
    },
    "modules": {
        "name": _TEXT,
        "program_id": _TEXT,
        "sha256": _TEXT,
        "instructions": _INTEGER,
        "heap_trace_events": _INTEGER,
        "peak_bytes": _INTEGER,
        "bytes": _INTEGER,
    },
    "nodes": {
        "hash": _TEXT,
        "op": _TEXT,
        "input_shapes": _TEXTS,
        "input_dtypes": _TEXTS,
        "record": pa.binary(),
        "devices": _TEXTS,
        "occurrences": _INTEGER,
    },
}

_OWN = {table: pa.schema(columns) for table, columns in COLUMNS.items()}
SCHEMAS = {table: pa.schema(ORIGIN | columns) for table, columns in COLUMNS.items()}


def batch(table: str, columns: Columns) -> pa.RecordBatch:
    """Rows without their origin. A column that is left out is null."""
    nulls = [None] * len(next(iter(columns.values())))
    schema = _OWN[table]
    return pa.record_batch([columns.get(name, nulls) for name in schema.names], schema=schema)


def printable(path: str) -> str:
    """A path as valid text, even if the bytes of its name are not."""
    return os.fsencode(path).decode(errors="backslashreplace")
