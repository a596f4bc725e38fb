"""HLO modules as elements of a pipeline."""

from collections.abc import Iterable, Iterator

import apache_beam as beam

from xfleet.hlo import HloProtoMap, Module
from xfleet.inputs import LoadedInput
from xfleet.transforms._steps import ReadInputs


class ReadModules(beam.PTransform):
    """Reads the XLA modules stored in profiles. A bad file is counted and skipped.

    Input:
        Paths of profiles.

    Output:
        The `Module`s of each profile.
    """

    def expand(self, paths: beam.PCollection) -> beam.PCollection:
        return paths | ReadInputs() | beam.FlatMap(_modules_of)


class DeduplicateModules(beam.PTransform):
    """Keeps one of each set of modules with the same contents.

    Input:
        `Module`s.

    Output:
        Each distinct `Module`, under the name that sorts first.
    """

    def expand(self, modules: beam.PCollection) -> beam.PCollection:
        return modules | beam.Map(_by_content) | beam.CombinePerKey(_first) | beam.Values()


def _modules_of(loaded: LoadedInput) -> Iterator[Module]:
    modules = HloProtoMap()
    if loaded.profile:
        modules.add_profile(loaded.profile)
    return iter(modules)


def _by_content(module: Module) -> tuple[str, Module]:
    return module.sha256, module


def _first(modules: Iterable[Module]) -> Module:
    return min(modules, key=lambda module: module.name)
