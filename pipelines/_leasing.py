"""Lets a batch job hold its folder in a bucket, though its launcher be killed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import apache_beam as beam

from xfleet.pipelines._runners import Runner
from xfleet.storage import is_url
from xfleet.store import Folder, WorkersLease
from xfleet.transforms import UnderLease

Holding = Callable[[beam.PTransform], beam.PTransform]


@contextmanager
def workers_holding(runner: Runner, folder: Folder) -> Iterator[Holding]:
    """Yields what to wrap the job's steps in. The job must run inside the block."""
    if runner.is_local or not is_url(folder.root):
        yield lambda steps: steps
        return
    if runner.is_rehearsal:
        yield partial(UnderLease, folder.root, None)
        return
    lease = WorkersLease(folder)
    lease.announce()  # For the minutes before the first worker starts.
    try:
        yield partial(UnderLease, folder.root, lease.name)
    finally:
        if not runner.may_still_run:
            lease.release()
