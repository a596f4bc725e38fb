"""`--notify`: looks for settled runs from time to time, in the launcher or on a worker."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import apache_beam as beam
from apache_beam.transforms.periodicsequence import PeriodicImpulse

from xfleet import XfleetError, explain_bug
from xfleet.inputs import Watching
from xfleet.report import send_notices
from xfleet.store import Catalog, Folder


@contextmanager
def notifying_here(
    folder: Folder, watching: Watching, tell: Callable[[str], None]
) -> Iterator[None]:
    """In a thread of its own, so that a slow webhook holds no file up."""
    notifier, ended = _Notifier(folder, watching), threading.Event()

    def look() -> None:
        while not ended.wait(notifier.pause_seconds):
            notifier.look(tell)

    threading.Thread(target=look, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def notify_from_a_worker(pipeline: beam.Pipeline, folder: Folder, watching: Watching) -> None:
    notifier = _Notifier(folder, watching)
    ticks = PeriodicImpulse(time.time(), fire_interval=notifier.pause_seconds)
    pipeline | "Notices" >> ticks | beam.ParDo(notifier)


class _Notifier(beam.DoFn):
    def __init__(self, folder: Folder, watching: Watching) -> None:
        self._folder, self._watching = folder, watching
        self._catalog: Catalog | None = None
        self._looked_at = 0.0
        self.pause_seconds = min(max(watching.settle_seconds / 4, 1), 30)

    def process(self, _: object) -> None:
        if time.time() - self._looked_at > self.pause_seconds / 2:  # Else the ticks have piled up.
            self.look(logging.getLogger("xfleet").warning)
            self._looked_at = time.time()

    def look(self, tell: Callable[[str], None]) -> None:
        """No failure here is worth the job."""
        assert self._watching.notify
        try:
            self._catalog = self._catalog or Catalog(self._folder)
            send_notices(self._catalog, self._watching.notify, self._watching.settle_seconds, tell)
        except Exception as error:
            why = error if isinstance(error, XfleetError) else explain_bug(error, "the notices")
            tell(f"No notices this time: {why}")
