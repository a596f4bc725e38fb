"""Replays nodes."""

from collections.abc import Iterator

import apache_beam as beam

from xfleet.nodes import Node
from xfleet.replay import Replayer, ReplayOptions, Verdict
from xfleet.transforms._metrics import count


class ReplayNodes(beam.PTransform):
    """`Node`s to pairs of a node and its `Verdict`. The workers need TensorFlow."""

    def __init__(self, options: ReplayOptions | None = None) -> None:
        super().__init__()
        self._options = options

    def expand(self, nodes: beam.PCollection) -> beam.PCollection:
        return nodes | beam.ParDo(_Replay(self._options))


class _Replay(beam.DoFn):
    def __init__(self, options: ReplayOptions | None) -> None:
        self._options = options

    def setup(self) -> None:
        self._replayer = Replayer(self._options)

    def process(self, node: Node) -> Iterator[tuple[Node, Verdict]]:
        verdict = self._replayer.replay(node.record)
        count(**{f"nodes_{verdict.verdict}": 1})
        yield node, verdict

    def teardown(self) -> None:
        self._replayer.close()
