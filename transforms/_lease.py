"""Holds a bucket's output folder from the workers, for a job that may outlive its launcher."""

from collections.abc import Iterable
from typing import Any

import apache_beam as beam

from xfleet.store import WorkersLease


class UnderLease(beam.PTransform):
    """Applies `steps`. Each worker that gets an element renews the lease, and the end drops it."""

    def __init__(self, lease: WorkersLease, steps: beam.PTransform) -> None:
        super().__init__()
        self._lease, self._steps = lease, steps

    def expand(self, inputs: beam.PCollection) -> beam.PCollection:
        begin = inputs.pipeline | beam.Impulse()
        taken = begin | beam.Map(_take, self._lease)
        renewing = inputs | beam.Map(_renewing, self._lease, beam.pvalue.AsSingleton(taken))
        done = renewing | "Steps" >> self._steps
        return taken | beam.Map(_release, self._lease, beam.pvalue.AsIter(done))


def _take(_: bytes, lease: WorkersLease) -> bool:
    lease.take()
    lease.keep_renewed()
    return True


def _renewing(element: Any, lease: WorkersLease, is_taken: bool) -> Any:
    lease.keep_renewed()
    return element


def _release(_: bool, lease: WorkersLease, after: Iterable[Any]) -> None:
    lease.release()
