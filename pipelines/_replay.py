"""The replay job.

the folder's nodes -> deduplicate -> gather by kernel -> replay each -> the view `replays`
"""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import apache_beam as beam

from xfleet import XfleetError
from xfleet.graph import kernel_key, require_tensorflow
from xfleet.models import store_verdicts
from xfleet.nodes import NODES
from xfleet.pipelines._leasing import workers_holding
from xfleet.pipelines._runners import Runner
from xfleet.replay import ReplayOptions
from xfleet.store import Catalog, Folder, exclusive, prepare
from xfleet.transforms import DistinctNodes, ReplayNodes


def replay_folder(output: str, replaying: ReplayOptions, beam_args: Sequence[str]) -> None:
    runner = Runner(beam_args)
    runner.require(output, extras=["replay"])
    if runner.is_local:
        require_tensorflow("replaying")
        # Kernels differ when their threads race, and for that each needs the cores to itself.
        runner = runner.with_flags("--direct_num_workers=1", by_default=True)
    catalog = Catalog.of_output(folder := Folder.at(runner.storage, output), to_repair=True)
    with exclusive(folder):
        prepare(catalog)
        if not (shards := list(catalog.shards(NODES.name))):
            raise XfleetError(
                f"there are no nodes in {output}: give `xfleet run` some node_defs files"
            )
        with workers_holding(runner, folder) as holding, runner.running() as pipeline:
            nodes = pipeline | beam.Create(shards).with_output_types(Any) | DistinctNodes(folder)
            steps = ReplayNodes(replaying) | beam.combiners.ToList() | beam.Map(_store, folder)
            nodes | beam.GroupBy(_kernel_of) | beam.FlatMap(itemgetter(1)) | holding(steps)


def _kernel_of(node: Any) -> str:
    return kernel_key(node.record)


def _store(replayed: Any, folder: Folder) -> None:
    store_verdicts(Catalog(folder), replayed)
