"""The sources of the streaming job. Each emits lists of files that may be new, or have left."""

import time
from collections.abc import Iterator, Sequence

import apache_beam as beam
from apache_beam.io.gcp.pubsub import PubsubMessage
from apache_beam.transforms.periodicsequence import PeriodicImpulse, RebaseMode

from xfleet.inputs import FoundFile, Job, Listings, announced, listing
from xfleet.storage import Storage
from xfleet.transforms._admit import in_chunks
from xfleet.transforms._storage import storage_of

# A bucket that keeps versions announces a deleted object only as archived.
_EVENTS = ("OBJECT_FINALIZE", "OBJECT_DELETE", "OBJECT_ARCHIVE")


def ticks(seconds: float) -> beam.PTransform:
    """From when the job starts. Beam's default would replay all since its template was made."""
    return PeriodicImpulse(fire_interval=seconds, rebase=RebaseMode.REBASE_START)


class PollInputs(beam.PTransform):
    """Lists the job's inputs at intervals, without end.

    Args:
        job: The inputs to list.
        poll_seconds: The time between listings.

    Input:
        The pipeline.

    Output:
        Lists of files that are new, changed or gone, for `AdmitArrivals`.
    """

    def __init__(self, job: Job, *, poll_seconds: float = 10) -> None:
        super().__init__()
        self._job, self._poll_seconds = job, poll_seconds

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        changes = _ListChanges(self._job, storage_of(begin.pipeline), self._poll_seconds)
        return begin | ticks(self._poll_seconds) | beam.ParDo(changes)


class ReadNotifications(beam.PTransform):
    """Lists the job's inputs once, then follows Cloud Storage's notifications.

    Args:
        job: The inputs, which must be `gs://` URLs.
        subscription: A Pub/Sub subscription to the bucket's notifications.

    Input:
        The pipeline.

    Output:
        Lists of files that are new, changed or gone, for `AdmitArrivals`.
    """

    def __init__(self, job: Job, subscription: str) -> None:
        super().__init__()
        self._job, self._subscription = job, subscription

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        existing = (
            begin | beam.Create([self._job]) | beam.FlatMap(_list, storage_of(begin.pipeline))
        )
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
        return messages | beam.FlatMap(_announced, self._job, storage_of(messages.pipeline))


class _ListChanges(beam.DoFn):
    def __init__(self, job: Job, storage: Storage, poll_seconds: float) -> None:
        self._job, self._storage, self._poll_seconds = job, storage, poll_seconds

    def setup(self) -> None:
        self._listings = Listings(self._storage, self._job)
        self._listed_at = float("-inf")

    def process(self, _: object) -> Iterator[Sequence[FoundFile]]:
        now = time.monotonic()
        if now - self._listed_at < self._poll_seconds / 2:
            return  # The ticks that piled up while the job was starting, or busy.
        self._listed_at = now
        yield from in_chunks(self._listings.news())


def _list(job: Job, storage: Storage) -> Iterator[Sequence[FoundFile]]:
    return in_chunks(listing(storage, job))


def _announced(message: PubsubMessage, job: Job, storage: Storage) -> Iterator[Sequence[FoundFile]]:
    about = message.attributes or {}
    if about.get("eventType") in _EVENTS:
        path = f"gs://{about.get('bucketId')}/{about.get('objectId')}"
        if found := announced(storage, job, path):
            yield [found]
