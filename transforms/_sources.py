"""The sources of the streaming job. Each emits lists of files that may be new."""

import time
from collections.abc import Iterator, Sequence

import apache_beam as beam
from apache_beam.io.gcp.pubsub import PubsubMessage
from apache_beam.transforms.periodicsequence import PeriodicImpulse

from xfleet._ingest.arrivals import announced, listing
from xfleet._ingest.discovery import Found
from xfleet._ingest.job import Job
from xfleet.transforms._buckets import AnyStorage

_LIST_ALL_EVERY_SECONDS = 600


class PollInputs(beam.PTransform):
    """Lists the job's inputs again and again."""

    def __init__(self, job: Job, *, poll_seconds: float = 10) -> None:
        super().__init__()
        self._job, self._poll_seconds = job, poll_seconds

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        ticks = begin | PeriodicImpulse(time.time(), fire_interval=self._poll_seconds)
        return ticks | beam.ParDo(_ListChanges(self._job, self._poll_seconds))


class ReadNotifications(beam.PTransform):
    """The inputs that are there at the start, then those that Cloud Storage announces."""

    def __init__(self, job: Job, subscription: str) -> None:
        super().__init__()
        self._job, self._subscription = job, subscription

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        existing = begin | beam.Create([self._job]) | beam.Map(_list)
        messages = begin | beam.io.ReadFromPubSub(
            subscription=self._subscription, with_attributes=True
        )
        return (existing, messages | Announced(self._job)) | beam.Flatten()


class Announced(beam.PTransform):
    """Cloud Storage notifications to the files that they name."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, messages: beam.PCollection) -> beam.PCollection:
        return messages | beam.FlatMap(_announced, self._job)


class _ListChanges(beam.DoFn):
    """What it remembers only saves work, so it forgets from time to time."""

    def __init__(self, job: Job, poll_seconds: float) -> None:
        self._job, self._poll_seconds = job, poll_seconds

    def setup(self) -> None:
        self._seen: set[Found] = set()
        self._listed_at = self._forgot_at = float("-inf")

    def process(self, _: object) -> Iterator[Sequence[Found]]:
        now = time.monotonic()
        if now - self._listed_at < self._poll_seconds / 2:
            return  # The ticks that piled up while the job was starting, or busy.
        if now - self._forgot_at > _LIST_ALL_EVERY_SECONDS:
            self._seen, self._forgot_at = set(), now
        found = _list(self._job)
        if changed := [each for each in found if each not in self._seen]:
            yield changed
        self._seen, self._listed_at = set(found), now


def _list(job: Job) -> Sequence[Found]:
    return listing(AnyStorage(), job)


def _announced(message: PubsubMessage, job: Job) -> Iterator[Sequence[Found]]:
    about = message.attributes or {}
    if about.get("eventType") == "OBJECT_FINALIZE":
        path = f"gs://{about.get('bucketId')}/{about.get('objectId')}"
        if found := announced(AnyStorage(), job, path):
            yield [found]
