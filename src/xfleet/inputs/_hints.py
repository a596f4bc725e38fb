"""Hears from the operating system when it is worth listing the inputs again."""

import os
import threading
from contextlib import suppress

from watchdog import events
from watchdog.observers import Observer

from xfleet.inputs._file_names import kind_of
from xfleet.inputs._job import Job
from xfleet.storage import Storage, is_url
from xfleet.store import SUBFOLDERS

_CHANGES: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
]


class Hints(events.FileSystemEventHandler):
    """Only hints: a network disk gives none, and nor does a tree past the system's limit."""

    def __init__(self, storage: Storage, job: Job) -> None:
        self._roots = {storage.pattern(path).root for path in job.inputs if not is_url(path)}
        self._ours = tuple(f"{job.output}/{name}/" for name in SUBFOLDERS)
        self._heard = threading.Event()

    def wait(self, seconds: float) -> None:
        """Until something that may be an input has changed since the last wait, or that long."""
        for root in list(filter(os.path.isdir, self._roots)):
            self._roots.remove(root)
            with suppress(OSError):
                (observer := Observer()).schedule(self, root, recursive=True, event_filter=_CHANGES)
                observer.start()
                self._heard.set()  # A file may have come since the last listing.
        self._heard.wait(seconds)
        self._heard.clear()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        path = os.fsdecode(event.dest_path or event.src_path)
        if kind_of(path) and not path.startswith(self._ours):
            self._heard.set()
