"""Reads the tables of an SQLite file as columns. The file is never written to."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import IO, Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc

from xfleet import BadInputError
from xfleet.readers._contents import Stream, UnreadableInputError, read_input
from xfleet.storage import Storage, is_url, whole_file
from xfleet.xspace import Times

SIGNATURE = b"SQLite format 3\0"
ABSENT = -1  # An integer that is null, or whose column this version of a table lacks.

_ROWS_AT_A_TIME = 1 << 14
_DAMAGED = "it is an SQLite database that is cut short or damaged"
_SEPARATOR = "\x1f"
_FAULTS_OF_THE_MACHINE = ("SQLITE_IOERR", "SQLITE_FULL", "SQLITE_CANTOPEN", "SQLITE_NOMEM")
_FILE_HEADER_BYTES, _INTERIOR_PAGE, _LEAF_PAGE, _DEEPEST_TREE = 100, 5, 13, 20


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.text_factory = lambda text: text.decode(errors="replace")
        # A view could run for ever, so only stored tables count.
        stored = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
        self.tables = {name for (name,) in self.query(stored)}

    def query(self, sql: str, *values: object) -> list[Any]:
        return self._connection.execute(sql, values).fetchall()

    def size(self) -> int:
        ((pages,),), ((each,),) = self.query("PRAGMA page_count"), self.query("PRAGMA page_size")
        return int(pages * each)

    def columns_of(self, table: str) -> set[str]:
        listed = self.query(f"PRAGMA table_info({table})") if table in self.tables else []
        return {name for _, name, *_ in listed}

    def has(self, table: str, *columns: str) -> bool:
        return self.columns_of(table).issuperset(columns)

    def integer(self, table: str, column: str) -> str:
        """The SQL for a column's value, which is then always an integer."""
        is_there = self.has(table, column)
        return f"ifnull(CAST({table}.{column} AS INTEGER), {ABSENT})" if is_there else str(ABSENT)

    def batches(
        self, table: str, values: Sequence[str], where: str, join: str = ""
    ) -> Iterator[list[pa.Array]]:
        """Some SQL `values` of some rows, as columns of text. None may be null.

        SQLite joins each column's values itself. Python would wait for the GIL after every row.
        """
        named = ", ".join(f"{value} AS v{at}" for at, value in enumerate(values))
        joined = ", ".join(f"group_concat(v{at}, '{_SEPARATOR}')" for at in range(len(values)))
        sql = f"""
            SELECT max(row), {joined} FROM (
                SELECT {table}.rowid AS row, {named} FROM {table} NOT INDEXED {join}
                WHERE {table}.rowid > ? AND {where} ORDER BY {table}.rowid LIMIT {_ROWS_AT_A_TIME})
        """
        last, *texts = self.query(sql, -(1 << 63))[0]
        while last is not None:
            whole = (pa.array([text or ""], pa.large_string()) for text in texts)
            yield [pc.split_pattern(each, _SEPARATOR).flatten() for each in whole]
            last, *texts = self.query(sql, last)[0]


def text_of(value: str, most: int) -> str:
    """The SQL for at most so many letters of a text, as one of the `values` of `batches`."""
    return f"replace(substr(CAST(ifnull({value}, '') AS TEXT), 1, {most}), '{_SEPARATOR}', ' ')"


def integers(column: pa.Array) -> Times:
    values: Times = pc.cast(column, pa.int64()).to_numpy()
    return values


def rows_as_dicts(
    database: Database, table: str, columns: Sequence[str]
) -> list[Mapping[str, Any]]:
    """For a small table: those of some columns that it has."""
    there = [name for name in columns if database.has(table, name)]
    rows = database.query(f"SELECT {', '.join(there)} FROM {table}") if there else []
    return [dict(zip(there, row, strict=True)) for row in rows]


@contextmanager
def opened(storage: Storage, path: str, contents: Stream) -> Iterator[Database]:
    """One that is gzipped or in a bucket is first copied, from `contents`, to a private file."""
    with ExitStack() as stack:
        local = whole_file(path)
        if is_url(path) or read_input(storage, path, len(SIGNATURE)) != SIGNATURE:
            try:
                copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="xfleet-"))
                copy.writelines(contents)
                copy.flush()
            except OSError as error:
                where = f"the temporary folder ({error.strerror}): set TMPDIR"
                raise UnreadableInputError(f"it cannot be copied to {where}") from None
            local = copy.name
        if contents.damage:
            raise BadInputError(contents.damage)
        # Immutable, or SQLite might lock it, or leave a journal beside it.
        uri = f"file://{quote(local, errors='surrogateescape')}?mode=ro&immutable=1"
        try:
            database = Database(stack.enter_context(closing(sqlite3.connect(uri, uri=True))))
            if os.path.getsize(local) < database.size():  # SQLite fills a cut page with zeros.
                raise BadInputError(_DAMAGED)
            yield database
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(_FAULTS_OF_THE_MACHINE):
                raise UnreadableInputError(f"it cannot be opened: {error}") from None
            # SQLite's own message may quote the file.
            raise BadInputError(_DAMAGED) from None


def first_definitions(file: IO[bytes]) -> bytes | None:
    """The page that defines its first tables, without a copy of the rest. None if it is damaged."""
    header = file.read(_FILE_HEADER_BYTES)
    if not header.startswith(SIGNATURE):
        return None
    size = max(int.from_bytes(header[16:18]), 2)
    size, number = size if size > 2 else 1 << 16, 1
    for _ in range(_DEEPEST_TREE):
        file.seek(max(number - 1, 0) * size)
        page, at = file.read(size), _FILE_HEADER_BYTES * (number == 1)
        if len(page) < max(size, 512) or page[at] not in (_INTERIOR_PAGE, _LEAF_PAGE):
            break
        if page[at] == _LEAF_PAGE:
            return page
        # The first cell points to the first child. With no cell, the page's header does.
        cell = int.from_bytes(page[at + 12 : at + 14]) if any(page[at + 3 : at + 5]) else at + 8
        number = int.from_bytes(page[cell : cell + 4])
    return None
