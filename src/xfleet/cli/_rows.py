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
from xfleet.cli._console import harmless, while_read

if TYPE_CHECKING:
    import pyarrow as pa

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def add_format_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=list(_PRINTERS), default="table")


def print_rows(table: "pa.Table", format: str) -> None:
    names = table.column_names
    distinct = [f"{name}:{i}" if name in names[:i] else name for i, name in enumerate(names)]
    _print(format, distinct, _rows(table))


def print_records(kind: type, records: Iterable[Any], format: str) -> None:
    """Instances of a dataclass."""
    names = [field.name for field in dataclasses.fields(kind)]
    _print(format, names, ([_plain(getattr(r, name)) for name in names] for r in records))


def print_dicts(rows: Sequence[Mapping[str, Any]], format: str) -> None:
    _print(format, list(rows[0]) if rows else [], (list(row.values()) for row in rows))


def _print(format: str, names: list[str], rows: Iterator[list[Any]]) -> None:
    with while_read(sys.stdout):
        _PRINTERS[format](names, rows)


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


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)


def _print_json(names: list[str], rows: Iterator[list[Any]]) -> None:
    separator = "\n"
    sys.stdout.write("[")
    for row in rows:
        sys.stdout.write(separator + json.dumps(dict(zip(names, row, strict=True))))
        separator = ",\n"
    sys.stdout.write("\n]\n")


def _print_csv(names: list[str], rows: Iterator[list[Any]]) -> None:
    def cell(value: Any) -> str:
        # A spreadsheet would run text that starts like a formula.
        is_formula = isinstance(value, str) and value.lstrip(" \n").startswith(_FORMULA_STARTS)
        text = "'" + value if is_formula else _text(value)
        return harmless(text) if is_terminal else text

    writer, is_terminal = csv.writer(sys.stdout), sys.stdout.isatty()
    writer.writerow(map(cell, names))
    writer.writerows(map(cell, row) for row in rows)


def _print_table(names: list[str], rows: Iterator[list[Any]]) -> None:
    """Never wrapped or cut, so that a name can be copied whole."""

    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.3f}" if abs(value) >= 0.1 else f"{value:.3g}"
        return harmless(_text(value)).replace("\n", "\\n")

    values = list(rows)
    if not values:
        return
    numeric = [any(isinstance(row[i], int | float) for row in values) for i in range(len(names))]
    lines = [[cell(value) for value in row] for row in [names, *values]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        cells = zip(line, widths, numeric, strict=True)
        print("  ".join(t.rjust(w) if right else t.ljust(w) for t, w, right in cells).rstrip())


_PRINTERS = {"table": _print_table, "csv": _print_csv, "json": _print_json}
