"""Reads inputs into the output folder."""

from collections.abc import Iterator

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from xfleet._ingest.bundle import Bundle, read_input
from xfleet._ingest.job import Input, Job
from xfleet._ingest.results import Result
from xfleet._store.tables import printable
from xfleet.transforms._buckets import open_folder
from xfleet.transforms._metrics import count


class IngestInputs(beam.PTransform):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, inputs: beam.PCollection) -> beam.PCollection:
        return inputs | beam.ParDo(_CommitBundles(self._job))


class ConvertProfiles(IngestInputs):
    """Writes each profile's trace, modules and rows. Emits its path once they are committed."""


class CollectNodes(IngestInputs):
    """Writes each record file's distinct nodes. Emits its path once they are committed."""


class _CommitBundles(beam.DoFn):
    def __init__(self, job: Job) -> None:
        self._job = job

    def start_bundle(self) -> None:
        self._folder = open_folder(self._job.output)
        self._bundle = Bundle(self._folder)

    def process(self, work: Input) -> Iterator[str]:
        if result := read_input(work, self._job, self._folder):
            count_result(work, result)
            self._bundle.add(work, result)
        if self._bundle.is_due:
            yield from (printable(entry.path) for entry in self._bundle.commit())

    def finish_bundle(self) -> Iterator[WindowedValue]:
        for entry in self._bundle.commit():
            yield GlobalWindows.windowed_value(printable(entry.path))


def count_result(work: Input, result: Result) -> None:
    entry = result.entry
    count(
        files=1,
        bytes=work.size,
        events=entry.events,
        events_dropped=entry.events_dropped,
        node_records=result.details.get("records"),
        files_partial=entry.status == "partial",
        files_rejected=entry.status == "rejected",
    )
