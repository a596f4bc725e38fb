"""The replay job.

the folder's nodes -> deduplicate -> replay each -> the view `replays`
"""

from collections.abc import Sequence
from typing import Any

import apache_beam as beam

from xfleet._errors import XfleetError
from xfleet._ingest.verdicts import store_verdicts
from xfleet._store.catalog import Catalog
from xfleet._store.lock import exclusive
from xfleet.pipelines._runners import is_local, parse_options, running
from xfleet.replay import ReplayOptions
from xfleet.replay._sandbox import require_tensorflow
from xfleet.transforms import ReplayNodes
from xfleet.transforms._buckets import open_folder
from xfleet.transforms._indexes import DistinctNodes


def replay_folder(output: str, replaying: ReplayOptions, beam_args: Sequence[str]) -> None:
    options = parse_options(beam_args)
    if is_local(options):
        require_tensorflow()
        # Kernels differ when their threads race, and for that each needs the cores to itself.
        options = parse_options(["--direct_num_workers=1", *beam_args])
    (folder := open_folder(output)).check_format()
    with exclusive(folder):
        if not (shards := list(Catalog(folder).shards("nodes"))):
            raise XfleetError(
                f"there are no nodes in {output}: give `xfleet run` some node_defs files"
            )
        with running(options) as pipeline:
            nodes = (
                pipeline | beam.Create(shards).with_output_types(Any) | DistinctNodes(folder.root)
            )
            nodes | ReplayNodes(replaying) | beam.combiners.ToList() | beam.Map(_store, folder.root)


def _store(replayed: Any, output: str) -> None:
    store_verdicts(open_folder(output), replayed)
