"""The source of the batch job."""

import pickle
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from xfleet._ingest.discovery import discover
from xfleet._ingest.job import NODES, PROFILE, Input, Job
from xfleet._ingest.plan import balance, plan_job
from xfleet._store.catalog import Catalog
from xfleet.transforms._buckets import open_folder


class Inputs(NamedTuple):
    profiles: beam.PCollection
    node_files: beam.PCollection


class MatchInputs(beam.PTransform):
    """The files of a job that are new or changed, as `.profiles` and `.node_files`.

    They are listed and named while the pipeline is built, since names must not collide.
    """

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, pipeline: beam.pvalue.PBegin) -> Any:
        folder = open_folder(self._job.output)
        folder.prepare()
        discovery = discover(folder.storage, self._job.inputs, folder.root)
        plan = plan_job(self._job, discovery, Catalog(folder))
        return Inputs(*(pipeline | kind >> Spread(plan.of_kind(kind)) for kind in (PROFILE, NODES)))


class Spread(beam.PTransform):
    """Like Create. The local runner deals elements out blindly, so there it deals whole shares."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        super().__init__()
        self._inputs = inputs

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        pipeline = begin.pipeline
        is_local = isinstance(pipeline.runner, FnApiRunner)
        workers = pipeline.options.view_as(DirectOptions).direct_num_workers or 1
        shares = balance(self._inputs, workers) if is_local else [self._inputs]
        inputs = (
            begin
            | beam.Create(map(_pack, shares)).with_output_types(bytes)
            | beam.FlatMap(_unpack).with_output_types(Any)
        )
        return inputs if is_local else inputs | beam.Reshuffle()


def _pack(inputs: Sequence[Input]) -> bytes:
    """Beam copies what is in the job graph many times, through bzip2. Dataflow limits its size."""
    return zlib.compress(pickle.dumps(inputs))


def _unpack(packed: bytes) -> Sequence[Input]:
    inputs: Sequence[Input] = pickle.loads(zlib.decompress(packed))
    return inputs
