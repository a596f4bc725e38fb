"""The process in which TensorFlow loads both models, as a server would, and runs them."""

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import xxhash

from xfleet.graph import VARIABLES, Array, name_fields, tensorflow_error
from xfleet.verify._checks import Check
from xfleet.verify._comparing import Outcome, judge
from xfleet.verify._feeds import Feeds, Guesser


class Loaded:
    def __init__(self, tf: Any, folder: str, tags: Sequence[str]) -> None:
        config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
        # Grappler would fuse the two graphs differently, and could hide or cause a difference.
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        self._tf, self._session = tf, tf.compat.v1.Session(graph=tf.Graph(), config=config)
        with self._session.graph.as_default() as graph:
            self.meta = tf.compat.v1.saved_model.load(self._session, tags, folder)
            variables = [op for op in graph.get_operations() if op.type in VARIABLES]
            self._reads = {f"the variable {op.name}": self._read(op) for op in variables}

    def close(self) -> None:
        self._session.close()

    def outcomes(self, feeds: Mapping[str, Sequence[Feeds]]) -> dict[str, list[Outcome]]:
        return {key: [self._outcome(key, each) for each in feeds[key]] for key in feeds}

    def _outcome(self, key: str, feeds: Feeds) -> Outcome:
        fetches = {
            f"{name}{f' (part {part + 1})' if part else ''}": getattr(*place)
            for name, info in self.meta.signature_def[key].outputs.items()
            for part, place in enumerate(name_fields([info]))
        }
        before = {name: _digest(value) for name, value in self._variables().items()}
        try:
            outputs = self._session.run(fetches, feeds)
        except Exception as error:
            return tensorflow_error(error)
        changed = {k: v for k, v in self._variables().items() if _digest(v) != before.get(k)}
        return {k: np.asarray(v) for k, v in outputs.items() if v is not None} | changed

    def _read(self, variable: Any) -> Any:
        if variable.type != "VarHandleOp":
            return variable.outputs[0]
        dtype = variable.get_attr("dtype")
        return self._tf.raw_ops.ReadVariableOp(resource=variable.outputs[0], dtype=dtype)

    def _variables(self) -> dict[str, Array]:
        try:
            return {
                name: np.asarray(value) for name, value in self._session.run(self._reads).items()
            }
        except (self._tf.errors.OpError, ValueError):  # Some have no value, or cannot be fetched.
            return {}


def _digest(value: Array) -> int:
    data = repr(value.tolist()).encode() if value.dtype == object else value.tobytes()
    return xxhash.xxh3_64_intdigest(data)


def answers(
    folders: Sequence[str],
    tags: Sequence[str],
    keys: Sequence[str],
    shapes: Mapping[str, Sequence[int]],
) -> Iterator[list[Check]]:
    """Each is what holds if the process ends before the next."""
    import tensorflow as tf

    def for_all(verdict: Any, detail: str) -> list[Check]:
        return [Check(key, verdict, detail) for key in keys]

    def outcomes_of(folder: str) -> dict[str, list[Outcome]]:
        with closing(Loaded(tf, folder, tags)) as loaded:
            return loaded.outcomes(feeds)

    yield for_all("not verified", "the original crashes TensorFlow")
    try:
        with closing(Loaded(tf, folders[0], tags)) as original:
            guesser = Guesser(tf, original.meta, folders[0])
            signatures = original.meta.signature_def
            feeds = {key: list(guesser.feeds(signatures[key], shapes)) for key in keys}
            expected = original.outcomes(feeds)
    except Exception as error:
        yield for_all("not verified", f"the original cannot be run: {tensorflow_error(error)}")
        return

    yield for_all("differs", "only the transformed model crashes TensorFlow")
    try:
        actual = outcomes_of(folders[1])
    except Exception as error:
        yield for_all("differs", f"only the original loads: {tensorflow_error(error)}")
        return
    yield (checks := [judge(key, expected[key], actual[key]) for key in keys])

    if any(check.verdict == "differs" for check in checks):
        again = outcomes_of(folders[0])
        yield [
            Check(key, "not verified", "the original differs from one run to the next")
            if check.verdict == judge(key, expected[key], again[key]).verdict == "differs"
            else check
            for key, check in zip(keys, checks, strict=True)
        ]


if __name__ == "__main__":
    output = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # What a model prints must not pass for an answer.
    for answer in answers(*json.load(sys.stdin)):
        print(json.dumps(answer), file=output)
