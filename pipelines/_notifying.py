"""`--notify`: looks for settled runs from time to time, in the launcher or on a worker."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import apache_beam as beam
from cryptography.fernet import Fernet, InvalidToken

from xfleet import XfleetError, explain_bug
from xfleet.inputs import Watching
from xfleet.report import Webhook, send_notices
from xfleet.store import Catalog, Folder
from xfleet.transforms import folder_of, ticks

_KEY_FILE = ".notify.key"


@contextmanager
def notifying_here(
    folder: Folder, watching: Watching, tell: Callable[[str], None]
) -> Iterator[None]:
    """In a thread of its own, so that a slow webhook holds no file up."""
    notifier = _Notifier(folder, watching.settle_seconds, lambda _: str(watching.notify))
    ended = threading.Event()

    def look() -> None:
        while not ended.wait(notifier.pause_seconds):
            notifier.look(tell)

    threading.Thread(target=look, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def notify_from_a_worker(
    pipeline: beam.Pipeline, folder: Folder, watching: Watching, *, is_dry_run: bool
) -> None:
    """A cluster stores the job's graph, so that has the URL only in cipher.

    The key is in the output folder. Neither gives the URL away without the other.
    """
    assert watching.notify
    key = Fernet.generate_key() if is_dry_run else _key_of(folder)
    sealed = Fernet(key).encrypt(watching.notify.encode())
    notifier = _Notifier(
        folder_of(pipeline, folder.root), watching.settle_seconds, partial(_unsealed, sealed)
    )
    pipeline | "Notices" >> ticks(notifier.pause_seconds) | beam.ParDo(notifier)


def _key_of(folder: Folder) -> bytes:
    if not folder.size_of(_KEY_FILE):
        folder.write_bytes(_KEY_FILE, Fernet.generate_key())
    return folder.read(_KEY_FILE)


def _unsealed(sealed: bytes, folder: Folder) -> str:
    try:
        return Fernet(folder.read(_KEY_FILE)).decrypt(sealed).decode()
    except (FileNotFoundError, InvalidToken, ValueError):
        raise XfleetError(f"{folder.path(_KEY_FILE)} has changed: submit the job again") from None


class _Notifier(beam.DoFn):
    def __init__(
        self, folder: Folder, settle_seconds: float, url_for: Callable[[Folder], str]
    ) -> None:
        self._folder, self._settle_seconds, self._url_for = folder, settle_seconds, url_for
        self._catalog: Catalog | None = None
        self._webhook: Webhook | None = None
        self._looked_at = 0.0
        self.pause_seconds = min(max(settle_seconds / 4, 1), 30)

    def process(self, _: object) -> None:
        if time.time() - self._looked_at > self.pause_seconds / 2:  # Else the ticks have piled up.
            self.look(logging.getLogger("xfleet").warning)
            self._looked_at = time.time()

    def look(self, tell: Callable[[str], None]) -> None:
        """No failure here is worth the job."""
        try:
            self._catalog = self._catalog or Catalog(self._folder)
            self._webhook = self._webhook or Webhook(self._url_for(self._folder))
            send_notices(self._catalog, self._webhook, self._settle_seconds, tell)
        except Exception as error:
            why = error if isinstance(error, XfleetError) else explain_bug(error, "the notices")
            tell(f"Notifications were not sent this time: {why}")
