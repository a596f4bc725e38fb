"""Follows a job by its commits, which works the same on every runner."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from xfleet._errors import XfleetError
from xfleet._ingest.plan import Plan
from xfleet._store.catalog import Catalog
from xfleet._store.storage import is_url


@contextmanager
def reporting(
    plan: Plan, catalog: Catalog, report: Callable[[int, int], None] | None
) -> Iterator[None]:
    if report is None:
        yield
        return
    finished = threading.Event()

    def update() -> None:
        with suppress(XfleetError):  # The job itself says so if the storage is down.
            catalog.refresh()
        entries = ((work.entry, catalog.current.get(work.entry.path)) for work in plan.todo)
        done = sum(bool(now and now.sequence == wanted.sequence) for wanted, now in entries)
        report(done, len(plan.todo))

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
