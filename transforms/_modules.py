"""HLO modules as elements of a pipeline."""

from collections.abc import Iterable, Iterator

import apache_beam as beam

from xfleet._errors import BadInputError
from xfleet._ingest.contents import read_profile
from xfleet.hlo import HloProtoMap, Module
from xfleet.transforms._buckets import AnyStorage
from xfleet.transforms._metrics import count


class ReadModules(beam.PTransform):
    """Paths of profiles to the `Module`s of each. A bad file is counted and passed over."""

    def expand(self, paths: beam.PCollection) -> beam.PCollection:
        return paths | beam.FlatMap(_read)


class DeduplicateModules(beam.PTransform):
    """Each `Module` once by content, under the first of its names in sort order."""

    def expand(self, modules: beam.PCollection) -> beam.PCollection:
        return modules | beam.Map(_by_content) | beam.CombinePerKey(_first) | beam.Values()


def _read(path: str) -> Iterator[Module]:
    modules = HloProtoMap()
    try:
        modules.add_profile(read_profile(AnyStorage(), path))
    except BadInputError:
        count(files_rejected=1)
    yield from modules


def _by_content(module: Module) -> tuple[str, Module]:
    return module.sha256, module


def _first(modules: Iterable[Module]) -> Module:
    return min(modules, key=lambda module: module.name)
