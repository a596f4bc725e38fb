"""The failures that xfleet expects, each with a message fit to show a user."""

import logging
import os
import traceback


class XfleetError(Exception):
    """The base of every error that xfleet raises on purpose."""


class UsageError(XfleetError, ValueError):
    """An argument, flag or setting is invalid."""


class BadInputError(XfleetError, ValueError):
    """An input cannot be read, and trying again will not help."""


class UnclearError(XfleetError):
    """The data cannot carry the verdict that was asked for. The message says what it would take."""


class StorageError(XfleetError):
    """A disk or bucket kept failing. The file itself may be fine."""


def explain_bug(error: Exception, subject: str) -> str:
    """Logs the traceback of a failure that costs only one input. Returns the reason to record."""
    logging.getLogger("xfleet").error("xfleet failed on %s", subject, exc_info=error)
    if isinstance(error, MemoryError):
        return "memory ran out"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"xfleet failed: {error!r} in {os.path.basename(frame.filename)}:{frame.lineno}. "
        "That is a bug; XFLEET_DEBUG=1 shows its traceback"
    )
