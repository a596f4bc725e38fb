"""Follows a job by its commits, which works the same on every runner."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from xfleet import XfleetError
from xfleet.inputs._starting import Start
from xfleet.storage import is_url


@contextmanager
def reporting(start: Start, report: Callable[[int, int], None] | None) -> Iterator[None]:
    if report is None:
        yield
        return
    catalog, finished = start.catalog, threading.Event()

    def update() -> None:
        with suppress(XfleetError):  # The job itself says so if the storage is down.
            catalog.refresh()
        report(len(start.plan.to_read) - len(start.still_to_read()), len(start.plan.to_read))

    def poll() -> None:
        while not finished.wait(10 if is_url(catalog.folder.root) else 0.5):
            update()

    update()
    poller = threading.Thread(target=poll, daemon=True)
    poller.start()
    try:
        yield
    finally:
        finished.set()
        poller.join()
    update()
