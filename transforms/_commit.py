"""Writes inputs to the output folder."""

from collections.abc import Iterator

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from xfleet.inputs import Bundle, Job, LoadedInput, entry_of
from xfleet.store import Folder
from xfleet.transforms._metrics import count_entry
from xfleet.transforms._storage import folder_of


class CommitResults(beam.PTransform):
    """Stores the traces, modules and rows of each input in the output folder.

    Args:
        job: The same job that `ReconcileInputs` was given.

    Input:
        `LoadedInput`s that came from `ReconcileInputs`, measured and converted.

    Output:
        The path of each input, once it is committed.
    """

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, loaded: beam.PCollection) -> beam.PCollection:
        return loaded | beam.ParDo(_CommitBundles(folder_of(loaded.pipeline, self._job.output)))


class _CommitBundles(beam.DoFn):
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def start_bundle(self) -> None:
        self._bundle = Bundle(self._folder)

    def process(self, loaded: LoadedInput) -> Iterator[str]:
        count_entry(self._bundle.add(loaded), since=entry_of(loaded))
        if self._bundle.is_due:
            yield from self._bundle.commit()

    def finish_bundle(self) -> Iterator[WindowedValue]:
        yield from map(GlobalWindows.windowed_value, self._bundle.commit())
