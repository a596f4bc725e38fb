"""Tells the failures that may pass from those that will not."""

import errno
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import tenacity

from xfleet import StorageError

T = TypeVar("T")

_TRIES = 6  # After the first. Their pauses come to about six seconds.
_PATIENCE_WHEN_BUSY_SECONDS = 90
_LONGEST_PAUSE_SECONDS = 8
_WORTH_TELLING_SECONDS = 5
_TELL_EVERY_SECONDS = 60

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


class BusyError(OSError):
    """A service is throttling us, or is down for the moment."""


class _Listener:
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell, self._told_at = tell, float("-inf")

    def hear(self, news: str) -> None:
        """Many requests wait at once, and for one reason."""
        if time.monotonic() - self._told_at > _TELL_EVERY_SECONDS:
            self._told_at = time.monotonic()
            self._tell(news)


_listeners: list[_Listener] = []


@contextmanager
def telling_of_waits(tell: Callable[[str], None]) -> Iterator[None]:
    """`tell` gets a line when this process has to wait for storage. The innermost block wins."""
    _listeners.append(listener := _Listener(tell))
    try:
        yield
    finally:
        _listeners.remove(listener)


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
            wait=tenacity.wait_exponential(multiplier=0.2, max=_LONGEST_PAUSE_SECONDS)
            + tenacity.wait_random(0, 0.1),
            stop=_Patience().is_over,
            before_sleep=lambda state: _tell_of_wait(state, description),
            reraise=True,
        )(action)
    except OSError as error:
        if error.errno in _ABOUT_THE_FILE:
            raise
        raise failure(description, error) from error


def failure(description: str, error: OSError) -> StorageError:
    kind = NoRoomError if error.errno in (errno.ENOSPC, errno.EDQUOT) else StorageError
    return kind(f"cannot {description}: {error.strerror or error}")


class _Patience:
    """Once a service has said that it is busy, a dropped connection is a part of that."""

    def __init__(self) -> None:
        self._was_busy = False

    def is_over(self, state: tenacity.RetryCallState) -> bool:
        self._was_busy |= bool(state.outcome and isinstance(state.outcome.exception(), BusyError))
        if self._was_busy:
            return state.idle_for >= _PATIENCE_WHEN_BUSY_SECONDS
        return state.attempt_number >= _TRIES


def _tell_of_wait(state: tenacity.RetryCallState, description: str) -> None:
    if state.idle_for > _WORTH_TELLING_SECONDS and state.outcome and _listeners:
        error = state.outcome.exception()
        _listeners[-1].hear(f"Waiting for storage: cannot {description}: {error}")


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno not in _ABOUT_THE_FILE | _LASTING
