"""Exit statuses, and text for people."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import IO

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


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


def harmless(text: str) -> str:
    """Names come from files, and must not be able to steer a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


@contextmanager
def while_read(stream: IO[str]) -> Iterator[None]:
    """A reader that leaves, as `| head` does, ends the writing but not the command's verdict."""
    try:
        yield
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(text: str, file: IO[str] | None = None) -> None:
    """To standard error by default, since standard output is for rows."""
    stream = file or sys.stderr
    with while_read(stream):
        print(harmless(text), file=stream)
