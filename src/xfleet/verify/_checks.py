"""Asks for a comparison in another process, so that a crash or a hang costs one model's verdict."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from xfleet.graph import builtin_ops, every_node
from xfleet.protos.graph_pb2 import SavedModel

_MOST_SECONDS = 1800


class Check(NamedTuple):
    """How one signature fared."""

    signature: str
    verdict: Literal["equal", "differs", "not verified"]
    detail: str


def seeded(saved_model: bytes) -> bytes:
    """With a seed on each random op, so that two copies of it draw the same numbers."""
    message = SavedModel.FromString(saved_model)
    random = {
        name
        for name, op in builtin_ops().items()
        if op.is_stateful and any(attr.name == "seed2" for attr in op.attr)
    }
    for meta in message.meta_graphs:
        for node in every_node(meta.graph_def):
            if node.op in random:
                node.attr["seed"].i = node.attr["seed"].i or 1
    return message.SerializeToString()


def verify(
    folders: tuple[str, str],
    tags: Sequence[str],
    signatures: Sequence[str],
    shapes: Mapping[str, Sequence[int]],
) -> list[Check]:
    """The `folders` are local: the original's, and the copy's. `shapes` are of some inputs."""
    request = json.dumps([folders, tags, signatures, dict(shapes)])
    command = [sys.executable, "-P", "-m", "xfleet.verify._running"]
    try:
        done = subprocess.run(
            command, input=request.encode(), capture_output=True, timeout=_MOST_SECONDS
        )
    except subprocess.TimeoutExpired:
        why = f"TensorFlow took over {_MOST_SECONDS // 60} minutes"
        return [Check(key, "not verified", why) for key in signatures]
    # It answers as it goes, and each answer holds unless a later one comes.
    if answers := done.stdout.splitlines():
        return [Check(*each) for each in json.loads(answers[-1])]
    last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return [Check(key, "not verified", f"TensorFlow failed: {last_words}") for key in signatures]
