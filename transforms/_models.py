"""Does one thing to each of a fleet's models."""

from typing import Any

import apache_beam as beam

from xfleet.models import ModelCommand, process_model
from xfleet.store import Folder
from xfleet.transforms._metrics import count_entry


class ProcessModels(beam.PTransform):
    """Emits each model's name once its results are stored."""

    def __init__(self, command: ModelCommand, folder: Folder) -> None:
        super().__init__()
        self._command, self._folder = command, folder

    def expand(self, models: beam.PCollection) -> beam.PCollection:
        return models | beam.Map(_process, self._command, self._folder)


def _process(entry: Any, command: Any, folder: Folder) -> str:
    count_entry(committed := process_model(entry, command, folder))
    return committed.run
