"""Does one thing to each of a fleet's models."""

from collections.abc import Iterator
from typing import cast

import apache_beam as beam

from xfleet._ingest.bundle import Bundle
from xfleet._ingest.job import Input
from xfleet._ingest.models import Step, process_model
from xfleet.transforms._buckets import open_folder
from xfleet.transforms._ingest import count_result


class ProcessModels(beam.PTransform):
    """Emits each model's name once its results are committed."""

    def __init__(self, step: Step, output: str) -> None:
        super().__init__()
        self._step, self._output = step, output

    def expand(self, models: beam.PCollection) -> beam.PCollection:
        return models | beam.FlatMap(_process, self._step, self._output)


def _process(work: Input, step: object, output: str) -> Iterator[str]:
    bundle = Bundle(folder := open_folder(output))
    result = process_model(work, cast(Step, step), folder)
    count_result(work, result)
    bundle.add(work, result)
    return (entry.run for entry in bundle.commit())
