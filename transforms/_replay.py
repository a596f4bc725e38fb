"""Replays nodes."""

from collections.abc import Iterator

import apache_beam as beam

from xfleet.graph import kernel_key
from xfleet.nodes import Node
from xfleet.replay import Replayer, ReplayOptions, Verdict
from xfleet.transforms._metrics import count


class ReplayNodes(beam.PTransform):
    """Replays nodes to see whether they are deterministic. The workers need TensorFlow.

    Nodes that differ only in the runtime's own attributes are one kernel, which a worker runs once.

    Args:
        options: The device, repeats and limits. By default, `ReplayOptions()`.

    Input:
        `xfleet.nodes.Node`s.

    Output:
        A pair of each node and its `Verdict`.
    """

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
        self._verdicts: dict[str, Verdict] = {}

    def process(self, node: Node) -> Iterator[tuple[Node, Verdict]]:
        if (key := kernel_key(node.record)) not in self._verdicts:
            self._verdicts[key] = self._replayer.replay(node.record)
        verdict = self._verdicts[key]
        count(**{f"nodes_{verdict.verdict}": 1})
        yield node, verdict

    def teardown(self) -> None:
        self._replayer.close()
