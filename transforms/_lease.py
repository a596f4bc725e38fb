"""Holds a bucket's output folder from the workers, for a job that may outlive its launcher."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from xfleet.store import DETACHED_RENEWAL_SECONDS, Folder, WorkersLease
from xfleet.transforms._sources import ticks
from xfleet.transforms._storage import folder_of


class UnderLease(beam.PTransform):
    """Applies `steps`. Each worker that gets an element renews the lease, and the end drops it.

    `name` is that of the lease that the launcher took. A job from a template takes its own.
    """

    def __init__(self, output: str, name: str | None, steps: beam.PTransform) -> None:
        super().__init__()
        self._output, self._name, self._steps = output, name, steps

    def expand(self, inputs: beam.PCollection) -> beam.PCollection:
        begin = inputs.pipeline | beam.Impulse()
        taken = begin | beam.Map(_take, folder_of(inputs.pipeline, self._output), self._name)
        renewing = inputs | beam.Map(_renewing, beam.pvalue.AsSingleton(taken))
        done = renewing | "Steps" >> self._steps
        return taken | beam.Map(_release, beam.pvalue.AsIter(done))


class WhileLeased(beam.PTransform):
    """For a streaming job: holds the folder, and lets no element by while another job has it."""

    def __init__(self, output: str) -> None:
        super().__init__()
        self._output = output

    def expand(self, arrivals: beam.PCollection) -> beam.PCollection:
        lease = WorkersLease.of_streaming_job(folder_of(arrivals.pipeline, self._output))
        arrivals.pipeline | ticks(DETACHED_RENEWAL_SECONDS) | "Renew" >> beam.ParDo(_Hold(lease))
        return arrivals | "Check" >> beam.ParDo(_Hold(lease))


class _Hold(beam.DoFn):
    def __init__(self, lease: WorkersLease) -> None:
        self._lease, self._held_at = lease, 0.0

    def process(self, element: Any) -> Iterator[Any]:
        if time.time() - self._held_at > DETACHED_RENEWAL_SECONDS / 2:
            self._lease.hold()
            self._held_at = time.time()
        yield element


def _take(_: bytes, folder: Folder, name: str | None) -> WorkersLease:
    lease = WorkersLease(folder, name) if name else WorkersLease(folder)
    lease.hold()
    lease.keep_renewed()
    return lease


def _renewing(element: Any, lease: WorkersLease) -> Any:
    lease.keep_renewed()
    return element


def _release(lease: WorkersLease, after: Iterable[Any]) -> None:
    lease.release()
