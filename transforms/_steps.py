"""The steps of one input. Runners fuse them, so a file is decoded once and never shuffled."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import apache_beam as beam

from xfleet.inputs import LoadedInput, convert, inputs_at, measure, read
from xfleet.storage import Storage
from xfleet.trace import TraceOptions
from xfleet.transforms._metrics import counted
from xfleet.transforms._storage import storage_of


class ReadInputs(beam.PTransform):
    """Reads and decodes each file. A bad file does not fail the pipeline.

    Input:
        The output of `FindInputs` or `ReconcileInputs`, or file paths.

    Output:
        A `LoadedInput` per file, or per process of an Nsight export. For a bad file, its `status`
        and `reason` say what is wrong.
    """

    def expand(self, inputs: beam.PCollection) -> beam.PCollection:
        return inputs | beam.FlatMap(_read, storage_of(inputs.pipeline))


class MeasureProfiles(beam.PTransform):
    """Measures each profile, for `ToBatches` and `CommitResults`.

    Input:
        `LoadedInput`s.

    Output:
        The same, with profiles measured. Other inputs pass through.
    """

    def expand(self, loaded: beam.PCollection) -> beam.PCollection:
        return loaded | beam.Map(_measure)


class ConvertToTraces(beam.PTransform):
    """Selects and trims the events of each profile's trace.

    Args:
        options: By default the job's, or `TraceOptions()` if there is no job. Leave it out before
            `CommitResults`.

    Input:
        `LoadedInput`s.

    Output:
        The same, with each profile's `traces` filled in. Other inputs pass through.
    """

    def __init__(self, options: TraceOptions | None = None) -> None:
        super().__init__()
        self._options = options

    def expand(self, loaded: beam.PCollection) -> beam.PCollection:
        # Given further arguments, Beam would hold on to each file until it had read the next.
        return loaded | "Convert" >> beam.Map(partial(_convert, options=self._options))


def _read(work: Any, storage: Storage) -> Iterator[LoadedInput]:
    for each in inputs_at(work, storage) if isinstance(work, str) else [work]:
        if loaded := read(each, storage):
            yield counted(loaded)


def _measure(loaded: LoadedInput) -> LoadedInput:
    return counted(measure(loaded), since=loaded)


def _convert(loaded: LoadedInput, options: TraceOptions | None) -> LoadedInput:
    return counted(convert(loaded, options), since=loaded)
