"""Shares work out between the workers."""

import pickle
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import Environment

from xfleet import StorageError


class LocalRunner(FnApiRunner):
    """Its workers are on this machine, and can read the folder `scratch` until the job ends."""

    def __init__(self, scratch: Path, environment: Environment | None) -> None:
        super().__init__(default_environment=environment)
        self.scratch = scratch


def local_workers(pipeline: beam.Pipeline) -> int | None:
    """None on any other runner, which balances the work itself."""
    if not isinstance(pipeline.runner, FnApiRunner):
        return None
    return int(pipeline.options.view_as(DirectOptions).direct_num_workers or 1)


class CreateShares(beam.PTransform):
    """Like Create, of lists. The items of a list stay together, on one worker."""

    def __init__(self, shares: Iterable[Sequence[Any]]) -> None:
        super().__init__()
        self._shares = shares

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        # Beam copies what is in the job graph many times, through bzip2.
        if isinstance(runner := begin.pipeline.runner, LocalRunner):
            paths = [_saved(share, runner.scratch) for share in self._shares]
            return (
                begin
                | beam.Create(paths).with_output_types(str)
                | beam.FlatMap(_load).with_output_types(Any)
            )
        return (
            begin
            | beam.Create(map(_pack, self._shares)).with_output_types(bytes)
            | beam.FlatMap(_unpack).with_output_types(Any)
        )


class DealShares(beam.PTransform):
    """The same for lists that a worker has made. Each element is all of the lists."""

    def expand(self, shares: beam.PCollection) -> beam.PCollection:
        return (
            shares
            | beam.FlatMap(_numbered).with_output_types(tuple[int, bytes])
            | beam.GroupByKey()
            | beam.FlatMapTuple(_unpack_all).with_output_types(Any)
        )


def _saved(share: Sequence[Any], scratch: Path) -> str:
    try:
        (path := scratch / uuid.uuid4().hex).write_bytes(pickle.dumps(share))
    except OSError as error:
        raise StorageError(f"cannot write in {scratch.parent}: {error}") from error
    return str(path)


def _load(path: str) -> Sequence[Any]:
    share: Sequence[Any] = pickle.loads(Path(path).read_bytes())
    return share


def _pack(share: Sequence[Any]) -> bytes:
    return zlib.compress(pickle.dumps(share))


def _unpack(packed: bytes) -> Sequence[Any]:
    share: Sequence[Any] = pickle.loads(zlib.decompress(packed))
    return share


def _numbered(shares: Iterable[Sequence[Any]]) -> Iterator[tuple[int, bytes]]:
    return enumerate(map(_pack, shares))


def _unpack_all(_: int, packed: Iterable[bytes]) -> Iterator[Any]:
    return (item for share in packed for item in _unpack(share))
