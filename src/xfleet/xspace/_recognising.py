"""Describes the kinds of event on a plane, unless an earlier plane had the very same."""

import threading
from typing import NamedTuple

import msgspec
import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from xfleet.xspace import _scan
from xfleet.xspace._dictionary import Dictionary
from xfleet.xspace._kinds import Kinds
from xfleet.xspace._model import Times

_REMEMBERED_BYTES = 64 << 20
_BYTES_OF_A_KIND = 2000  # With what is worked out from it, but for its text.


def _size(kinds: Kinds) -> int:
    return _BYTES_OF_A_KIND * (len(kinds) + 1) + 3 * int(kinds.text_sizes.sum())


_remembered: LRUCache[bytes, Kinds] = LRUCache(_REMEMBERED_BYTES, _size)
_lock = threading.Lock()


class Examples(NamedTuple):
    """The first event of each of some kinds."""

    metadata_id: Times
    signature: Times
    position: Times
    entry: Times  # Where its metadata is in the dictionary, or -1.
    content: Times  # A hash of that.

    def take(self, rows: NDArray[np.intp]) -> "Examples":
        return Examples._make(column[rows] for column in self)


def distinct_kinds(
    entries: Times, metadata_id: Times, signature: Times, position: Times
) -> tuple[Examples, NDArray[np.int32]]:
    """The distinct kinds among some, and the number of each given. See `_entries.hashed`.

    The devices of a job run the same ops, but give them other ids and begin at other ops. So the
    kinds are ordered by a hash of what they say, by which they are also known again.
    """
    entry, content = _looked_up(entries, metadata_id)
    order = np.lexsort((signature, metadata_id, content))
    is_new = np.append(True, (np.diff(metadata_id[order]) != 0) | (np.diff(signature[order]) != 0))
    numbers = np.empty(len(order), np.int32)
    numbers[order] = np.cumsum(is_new) - 1
    return Examples(metadata_id, signature, position, entry, content).take(order[is_new]), numbers


def describe_kinds(
    plane: memoryview, header: memoryview, dictionary: Dictionary, examples: Examples
) -> Kinds:
    """`header` is the plane without its lines."""
    about = msgspec.msgpack.encode(
        [dictionary.is_of_a_device, sorted(dictionary.stat_names.items())]
    )
    digest = xxh3_128_digest(about + examples.content.tobytes() + examples.signature.tobytes())
    with _lock:
        kinds = _remembered.get(digest)
    if kinds is None:
        missing = dictionary.missing
        keys, first, which = np.unique(examples.signature, return_index=True, return_inverse=True)
        events = (plane[_scan.body(plane, at)] for at in examples.position[first].tolist())
        signatures = [*map(dictionary.signature, keys.tolist(), events)]
        of_kinds = [*map(signatures.__getitem__, which.tolist())]
        kinds = dictionary.kinds(header, examples.metadata_id, examples.entry, of_kinds)
        if dictionary.missing == missing and _size(kinds) <= _REMEMBERED_BYTES:
            with _lock:
                _remembered[digest] = kinds
    return kinds


def _looked_up(entries: Times, ids: Times) -> Times:
    """The position and the hash of the last entry with each id. With none, they are -1 and 1."""
    if not entries.size:
        return np.tile([[-1], [1]], len(ids))
    order, by_id = np.argsort(entries[0], kind="stable"), np.argsort(ids)
    last = np.empty(len(ids), np.intp)  # Sorted ids are found several times faster.
    last[by_id] = np.searchsorted(entries[0][order], ids[by_id], side="right") - 1
    key, *found = entries.take(order[last], axis=1)
    return np.where(key == ids, found, [[-1], [1]])
