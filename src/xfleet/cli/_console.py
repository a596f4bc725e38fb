"""Exit statuses, and text for people."""

import re
import sys
from enum import IntEnum
from typing import IO

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    BAD_INPUT = 3
    FOUND = 4
    INTERRUPTED = 130


def harmless(text: str) -> str:
    """Names come from files, and must not be able to steer a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def say(text: str, file: IO[str] | None = None) -> None:
    """To standard error by default, since standard output is for rows."""
    print(harmless(text), file=file or sys.stderr, flush=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
