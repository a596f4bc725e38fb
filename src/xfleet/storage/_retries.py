"""Tells the failures that may pass from those that will not."""

import errno
from collections.abc import Callable
from typing import TypeVar

import tenacity

from xfleet import StorageError

T = TypeVar("T")

_LASTING = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EEXIST}
_ABOUT_THE_FILE = {
    errno.ENOENT,
    errno.EACCES,
    errno.EPERM,
    errno.EISDIR,
    errno.ENOTDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
}


class NoRoomError(StorageError):
    """The disk is full, or the user's quota is."""


def retried(action: Callable[[], T], description: str) -> T:
    """Runs `action` again after an OSError that may pass, and raises StorageError if it does not.

    An error that is about the file itself, such as its absence, comes through as it is.
    """
    try:
        try:
            return action()  # Setting up the retries costs more than most local calls.
        except OSError as error:
            if not _may_pass(error):
                raise
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
            wait=tenacity.wait_exponential(multiplier=0.2) + tenacity.wait_random(0, 0.1),
            stop=tenacity.stop_after_attempt(6),
            reraise=True,
        )(action)
    except OSError as error:
        if error.errno in _ABOUT_THE_FILE:
            raise
        raise failure(description, error) from error


def failure(description: str, error: OSError) -> StorageError:
    kind = NoRoomError if error.errno in (errno.ENOSPC, errno.EDQUOT) else StorageError
    return kind(f"cannot {description}: {error.strerror or error}")


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno not in _ABOUT_THE_FILE | _LASTING
