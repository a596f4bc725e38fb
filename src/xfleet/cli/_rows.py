"""Rows as a table, CSV or JSON, on standard output."""

import argparse
import csv
import dataclasses
import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from xfleet import XfleetError
from xfleet.cli._console import terminal_width, while_read
from xfleet.cli._table import print_table
from xfleet.words import escaped

if TYPE_CHECKING:
    import pyarrow as pa

_FORMULA_STARTS = ("=", "+", "-", "@")
_RECORDS_IN_A_PIPE = 200  # Columns. A log has no width, but a kernel's name can take a thousand.


def add_format_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=["table", "csv", "json"], default="table")


def print_rows(table: "pa.Table", format: str) -> None:
    names = table.column_names
    distinct = [f"{name}:{i}" if name in names[:i] else name for i, name in enumerate(names)]
    _print(format, distinct, _rows(table))


def print_records(kind: type, records: Iterable[Any], format: str) -> None:
    """Instances of a dataclass."""
    names = [field.name for field in dataclasses.fields(kind)]
    rows = ([_plain(getattr(record, name)) for name in names] for record in records)
    _print(format, names, rows, _RECORDS_IN_A_PIPE)


def print_dicts(rows: Sequence[Mapping[str, Any]], format: str) -> None:
    _print(format, list(rows[0]) if rows else [], (list(row.values()) for row in rows))


def _print(
    format: str, names: list[str], rows: Iterator[list[Any]], width_in_a_pipe: int | None = None
) -> None:
    with while_read(sys.stdout):
        if format == "json":
            _print_json(names, rows)
        elif format == "csv":
            _print_csv(names, rows)
        else:
            cells = [[*map(_number_or_text, row)] for row in rows]
            print_table(
                [*map(escaped, names)], cells, terminal_width(sys.stdout) or width_in_a_pipe
            )


def _rows(table: "pa.Table") -> Iterator[list[Any]]:
    for batch in table.to_batches(max_chunksize=10_000):
        for row in zip(*map(_values, batch.column_names, batch.columns), strict=True):
            yield [_plain(value) for value in row]


def _values(name: str, column: "pa.Array") -> list[Any]:
    try:
        values: list[Any] = column.to_pylist(maps_as_pydicts="lossy")
    except (OverflowError, ValueError) as error:
        raise XfleetError(f"cannot print {name} ({error}): cast it with ::TEXT") from None
    return values


def _plain(value: Any) -> Any:
    """A value that JSON can hold."""
    if isinstance(value, Decimal):  # A sum inside a list or a struct.
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return value.hex()
    return value if value is None or isinstance(value, int | str) else str(value)


def _number_or_text(value: Any) -> float | str:
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    return value if isinstance(value, int | float) else escaped(value or "")


def _print_json(names: list[str], rows: Iterator[list[Any]]) -> None:
    separator = "\n"
    sys.stdout.write("[")
    for row in rows:
        sys.stdout.write(separator + json.dumps(dict(zip(names, row, strict=True))))
        separator = ",\n"
    sys.stdout.write("\n]\n")


def _print_csv(names: list[str], rows: Iterator[list[Any]]) -> None:
    def cell(value: Any) -> float | str:
        shown = _number_or_text(value)
        # A spreadsheet would run text that starts like a formula.
        is_formula = isinstance(shown, str) and shown.lstrip().startswith(_FORMULA_STARTS)
        return f"'{shown}" if is_formula else shown

    writer = csv.writer(sys.stdout)
    writer.writerow(map(cell, names))
    writer.writerows(map(cell, row) for row in rows)
