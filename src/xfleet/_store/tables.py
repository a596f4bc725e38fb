"""The columns of each table. docs/output.md says what they mean."""

import os

import pyarrow as pa

from xfleet._arrow import Columns

_TEXT = pa.string()
_LABEL = pa.dictionary(pa.int32(), _TEXT)  # Text that repeats. Plain text in the file.
_INTEGER = pa.int64()
_TEXTS = pa.list_(_TEXT)

# Every row starts with these.
ORIGIN = {"path": _LABEL, "commit_id": _LABEL, "run": _LABEL, "host": _LABEL}

_OP = dict.fromkeys(["device", "module", "name", "category"], _LABEL)


def _integers(*names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names, _INTEGER)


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
    "ops": {
        **_OP,
        **_integers("occurrences", "total_ps", "self_ps", "min_ps", "max_ps"),
        "role": _LABEL,
    },
    "kernels": {
        **dict.fromkeys(["device", "module", "op", "name"], _LABEL),
        **_integers("occurrences", "total_ps", "min_ps", "max_ps"),
    },
    "steps": {
        "device": _LABEL,
        **_integers("step", "start_ps", "duration_ps", "compute_ps", "collective_ps", "idle_ps"),
        "gap_ps": _INTEGER,
        "source": _LABEL,
    },
    "step_ops": {**_OP, "role": _LABEL, **_integers("step", "self_ps", "exposed_ps")},
    "estimates": {
        **dict.fromkeys(["name", "op", "device", "description"], _TEXT),
        **_integers("start_ns", "execution_ns", "executions", "operations", "bytes"),
        "doubt": _TEXT,
    },
    "replays": {
        **dict.fromkeys(["hash", "op", "verdict"], _TEXT),
        "largest_difference": pa.float64(),
        "input_shapes": _TEXTS,
        "reason": _TEXT,
    },
    "events": {
        **dict.fromkeys(["device", "thread", "name"], _LABEL),
        **_integers("thread_id", "start_ps", "duration_ps", "wall_clock_ns"),
        "args": pa.large_string(),
    },
}

_OWN = {table: pa.schema(columns) for table, columns in COLUMNS.items()}
SCHEMAS = {table: pa.schema(ORIGIN | columns) for table, columns in COLUMNS.items()}


def batch(table: str, columns: Columns) -> pa.RecordBatch:
    """Rows without their origin. A column that is left out is null."""
    size, schema = len(next(iter(columns.values()))), _OWN[table]
    arrays = [columns[f.name] if f.name in columns else pa.nulls(size, f.type) for f in schema]
    return pa.record_batch(arrays, schema=schema)


def printable(path: str) -> str:
    """A path as valid text, even if the bytes of its name are not."""
    return os.fsencode(path).decode(errors="backslashreplace")
