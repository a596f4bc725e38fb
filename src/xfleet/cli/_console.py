"""Exit statuses, and text for people."""

import os
import re
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import IO

from xfleet.words import escaped

_WIDEST_PROSE = 100
_INDENT = re.compile(r" *(\d+\. )?")


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    BAD_INPUT = 3
    FOUND = 4
    UNCLEAR = 5
    INTERRUPTED = 130


def is_debugging() -> bool:
    return bool(os.environ.get("XFLEET_DEBUG"))


def terminal_width(stream: IO[str]) -> int | None:
    """None for a pipe or a file, whatever `COLUMNS` a parent has left behind."""
    return os.get_terminal_size(stream.fileno()).columns or None if stream.isatty() else None


def _prose_width(stream: IO[str]) -> int | None:
    width = terminal_width(stream)
    return width and min(width, _WIDEST_PROSE)


def fits(line: str, stream: IO[str]) -> bool:
    """Whether `say` would leave it whole."""
    return len(line) <= (_prose_width(stream) or len(line))


@contextmanager
def while_read(stream: IO[str]) -> Iterator[None]:
    """A reader that leaves, as `| head` does, ends the writing but not the command's verdict."""
    try:
        yield
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(text: str, file: IO[str] | None = None, *, is_prose: bool = True) -> None:
    """To standard error by default, since standard output is for rows."""
    stream = file or sys.stderr
    lines = [escaped(line.expandtabs()) for line in text.split("\n")]
    if is_prose and (width := _prose_width(stream)):
        lines = [_wrapped(line, width) for line in lines]
    with while_read(stream):
        print("\n".join(lines), file=stream)


def _wrapped(line: str, width: int) -> str:
    """Never inside a name or a link, so that it can be copied."""
    indent = " " * len(found[0] if (found := _INDENT.match(line)) else "")
    return textwrap.fill(
        line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
