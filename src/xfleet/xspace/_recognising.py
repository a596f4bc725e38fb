"""Describes the kinds of event on a plane, unless an earlier plane had the very same."""

import threading
from typing import NamedTuple

import msgspec
import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from xfleet.protos.xplane_pb2 import XEvent, XPlane
from xfleet.xspace import _scan
from xfleet.xspace._dictionary import Dictionary
from xfleet.xspace._kinds import Kinds
from xfleet.xspace._model import Times

_REMEMBERED_BYTES = 64 << 20
_BYTES_OF_A_KIND = 2000  # With what is worked out from it, but for its text.


def _size(kinds: Kinds) -> int:
    return _BYTES_OF_A_KIND * (len(kinds) + 1) + 3 * sum(kinds.text_sizes)


_remembered: LRUCache[bytes, Kinds] = LRUCache(_REMEMBERED_BYTES, _size)
_lock = threading.Lock()


class Examples(NamedTuple):
    """The first event of each of some kinds."""

    metadata_id: Times
    signature: Times
    position: Times
    content: Times  # A hash of its entry in the dictionary.

    def take(self, rows: NDArray[np.intp]) -> "Examples":
        return Examples._make(column[rows] for column in self)


def distinct_kinds(
    header: memoryview, metadata_id: Times, signature: Times, position: Times
) -> tuple[Examples, NDArray[np.int32]]:
    """The distinct kinds among some, and the number of each given. `header` has no lines.

    The devices of a job run the same ops, but give them other ids and begin at other ops. So the
    kinds are ordered by a hash of what they say, by which they are also known again.
    """
    content = _hashes_of_events(header, metadata_id)
    order = np.lexsort((signature, metadata_id, content))
    is_new = np.append(True, (np.diff(metadata_id[order]) != 0) | (np.diff(signature[order]) != 0))
    numbers = np.empty(len(order), np.int32)
    numbers[order] = np.cumsum(is_new) - 1
    return Examples(metadata_id, signature, position, content).take(order[is_new]), numbers


def describe_kinds(plane: memoryview, dictionary: Dictionary, examples: Examples) -> Kinds:
    about = msgspec.msgpack.encode(
        [dictionary.is_of_a_device, sorted(dictionary.stat_names.items())]
    )
    digest = xxh3_128_digest(about + examples.content.tobytes() + examples.signature.tobytes())
    with _lock:
        kinds = _remembered.get(digest)
    if kinds is None:
        missing, keys = dictionary.missing, examples.signature.tolist()
        signatures = {
            key: dictionary.signature(key, XEvent.FromString(bytes(plane[_scan.body(plane, at)])))
            for key, at in dict(zip(keys, examples.position.tolist(), strict=True)).items()
        }
        ids = examples.metadata_id.tolist()
        kinds = Kinds(map(dictionary.kind, ids, map(signatures.__getitem__, keys)))
        if dictionary.missing == missing and _size(kinds) <= _REMEMBERED_BYTES:
            with _lock:
                _remembered[digest] = kinds
    return kinds


def _hashes_of_events(header: memoryview, metadata_id: Times) -> Times:
    """Of their entries in the dictionary: all that have the id, in order. With none, it is 1."""
    ids, hashes = _scan.entry_hashes(header, XPlane.EVENT_METADATA_FIELD_NUMBER)
    order = np.argsort(ids, kind="stable")
    ids, hashes = ids[order], hashes[order]
    del order
    hashes *= 1 + 2 * (np.arange(len(ids)) - np.searchsorted(ids, ids))
    totals = np.append(0, np.cumsum(hashes, out=hashes))
    del hashes
    first, end = np.searchsorted(ids, metadata_id), np.searchsorted(ids, metadata_id, side="right")
    return np.where(first < end, totals[end] - totals[first], 1)
