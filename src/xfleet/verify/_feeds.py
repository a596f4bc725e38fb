"""Seeded inputs for a signature. Some will not suit the model, so there are several."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np

from xfleet.graph import Array, Shape, every_node, refine, shape_from

Feeds = dict[str, Array]

# For an unknown first dimension, for the other unknown ones, and for an unknown rank.
_GUESSES = [(2, 32, (2,)), (1, 224, (2, 8)), (1, 1, ())]
_MOST_ELEMENTS = 1 << 22  # Unless the model itself asks for more.
_MOST_WORDS = 1000


class Guesser:
    def __init__(self, tf: Any, meta: Any, folder: str) -> None:
        self._tf, self._random = tf, np.random.default_rng(0)
        self._words = _words_in(meta, folder) or [b"word"]
        self._features = dict(_dense_features(meta))

    def feeds(self, signature: Any, given: Mapping[str, Sequence[int]]) -> Iterator[Feeds]:
        """Two draws for each guess at the shapes: one that is signed, and one that is positive."""
        inputs = sorted(signature.inputs.items())
        if any(info.HasField("composite_tensor") for _, info in inputs):
            return
        least = sum(abs(math.prod(_declared(key, info, given) or ())) for key, info in inputs)
        guesses = dict.fromkeys(
            tuple(_filled(_declared(key, info, given), *guess) for key, info in inputs)
            for guess in _GUESSES
        )
        for shapes, is_positive in product(guesses, (False, True)):
            if sum(map(math.prod, shapes)) <= max(least, _MOST_ELEMENTS):
                feeds: Feeds = {}
                for (_, info), shape in zip(inputs, shapes, strict=True):
                    dense = self._draw(self._tf.as_dtype(info.dtype), shape, is_positive)
                    feeds |= _as_fed(info, dense)
                yield feeds

    def _draw(self, dtype: Any, shape: Shape, is_positive: bool) -> Array:
        random = self._random
        if dtype == self._tf.string:
            make = self._example if self._features and is_positive else self._text
            texts = [make(is_positive) for _ in range(math.prod(shape))]
            return np.array(texts, object).reshape(shape)
        if dtype.is_integer:  # Perhaps ids, so they are small.
            ends = (0, 256) if dtype == self._tf.uint8 else (1, 10) if is_positive else (0, 2)
            values: Any = random.integers(*ends, shape)
        elif dtype.is_bool:
            values = np.full(shape, is_positive) if not shape else random.random(shape) < 0.5
        else:
            values = random.uniform(0.05, 1, shape) if is_positive else random.normal(size=shape)
        return np.asarray(values).astype(dtype.as_numpy_dtype)

    def _text(self, is_sentence: bool) -> bytes:
        picks = self._random.integers(len(self._words), size=5 if is_sentence else 1)
        return b" ".join(self._words[pick] for pick in picks)

    def _example(self, _: bool) -> bytes:
        example = self._tf.train.Example()
        for key, (dtype, size) in self._features.items():
            feature, kind = example.features.feature[key], self._tf.as_dtype(dtype)
            if kind == self._tf.string:
                feature.bytes_list.value.extend(self._text(False) for _ in range(size))
            else:
                values = feature.int64_list if kind.is_integer else feature.float_list
                values.value.extend(self._draw(kind, (size,), True).tolist())
        return bytes(example.SerializeToString())


def _as_fed(info: Any, dense: Array) -> Feeds:
    """A sparse input gets every other element."""
    if not info.HasField("coo_sparse"):
        return {info.name: dense}
    return {
        info.coo_sparse.indices_tensor_name: np.argwhere(np.ones(dense.shape))[::2],
        info.coo_sparse.values_tensor_name: dense.reshape(-1)[::2],
        info.coo_sparse.dense_shape_tensor_name: np.array(dense.shape),
    }


def _declared(key: str, info: Any, given: Mapping[str, Sequence[int]]) -> Shape | None:
    wanted = given.get(key, given.get(info.name.partition(":")[0]))
    return refine(None if wanted is None else tuple(wanted), shape_from(info.tensor_shape))


def _filled(shape: Shape | None, first: int, other: int, any_rank: Shape) -> Shape:
    if shape is None:
        return any_rank
    return tuple(size if size >= 0 else other if axis else first for axis, size in enumerate(shape))


def _words_in(meta: Any, folder: str) -> list[bytes]:
    """Those of its constants and assets, so that lookups find something."""
    constants = (n.attr["value"].tensor for n in every_node(meta.graph_def) if n.op == "Const")
    texts = [text for tensor in constants for text in tensor.string_val[:_MOST_WORDS]]
    for path in sorted(filter(Path.is_file, Path(folder).glob("assets/*"))):
        with path.open("rb") as lines:
            texts += (line.strip() for line in islice(lines, _MOST_WORDS))
    return sorted({text for text in texts if re.fullmatch(rb"[^\x00-\x20/_]{1,30}", text)})


def _dense_features(meta: Any) -> Iterator[tuple[str, tuple[int, int]]]:
    """The key, dtype and size of each feature that it parses from a `tf.Example`."""
    graph = meta.graph_def
    for body in [graph.node, *(function.node_def for function in graph.library.function)]:
        by_name = {node.name: node for node in body}
        for node in (each for each in body if each.op in ("ParseExample", "ParseExampleV2")):
            dtypes, shapes = node.attr["Tdense"].list.type, node.attr["dense_shapes"].list.shape
            first = 3 if node.op == "ParseExampleV2" else 2 + node.attr["Nsparse"].i
            names = node.input[first : first + (1 if node.op == "ParseExampleV2" else len(dtypes))]
            sources = filter(None, (by_name.get(name.partition(":")[0]) for name in names))
            keys = [key for each in sources for key in each.attr["value"].tensor.string_val]
            for key, dtype, shape in zip(keys, dtypes, shapes, strict=False):
                size = abs(math.prod(shape_from(shape) or ()))
                yield key.decode(errors="replace"), (dtype, size)
