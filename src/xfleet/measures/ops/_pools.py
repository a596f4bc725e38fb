"""Pools a host's ops whose names differ only in an id, as `request_81723` and `request_81724` do.

The analyses work on each op in Python, and there may be a million. So they get one op for a pool.
Traces keep every name, and `ops` has a row for each.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xfleet import limits
from xfleet.measures._intervals import Rows
from xfleet.measures.ops._classify import plain_host_op
from xfleet.measures.runtimes import _names as names
from xfleet.xspace import Kind, Kinds, Mask, Plane, distinct_rows

_ID = "0x[0-9a-f]+|[0-9a-f]{8}[0-9a-f-]*|[0-9]+"  # An address, a hash or a number.
_IN_ITS_PLACE = "<id>"
_MOST_KINDS = 16  # Of one pool. With more, its events differ in more than their names.


class Pools(NamedTuple):
    """What the pooling of a plane has put together."""

    names: pa.Array  # All that it had.
    is_member: Mask  # For each of those.
    kind: NDArray[np.int32]  # That each event had.
    name: Rows  # For each such kind.
    kind_now: NDArray[np.int32]  # Likewise.


def pool_of(name: str) -> str:
    """The pool that an op would be in. That of a pool is itself."""
    return re.sub(_ID, _IN_ITS_PLACE, name)


def pools_among(op_names: Iterable[str]) -> set[str]:
    return {name for name in op_names if _IN_ITS_PLACE in name}


def pooled(plane: Plane, step_marker: str | None) -> tuple[Plane, Pools | None]:
    """The plane with a kind for each pool, if it is a host's with very many kinds."""
    if len(plane.kinds) <= limits.UNPOOLED_KINDS or names.is_device(plane):
        return plane, None
    titles = pa.array([kind.name for kind in plane.kinds], pa.string()).dictionary_encode()
    stems = pc.replace_substring_regex(titles.dictionary, _ID, _IN_ITS_PLACE).dictionary_encode()
    name, stem = (each.indices.to_numpy().astype(np.intp) for each in (titles, stems))

    is_member = _are_many_and_brief(stem, np.bincount(name[plane.kind], plane.duration_ps))
    # A name that is that of a pool must be in it, or its row would be taken for the pool's.
    is_member |= np.isin(stem, stem[is_member]) & pc.equal(titles.dictionary, stems).to_numpy(False)
    if step_marker:
        marks = map(re.compile(step_marker).search, titles.dictionary.to_pylist())
        is_member &= np.array([mark is None for mark in marks])
    kinds = np.flatnonzero(is_member[name])
    first, which = distinct_rows(stem[name[kinds]], plane.kinds.alike[1][kinds])
    of_pool = stem[name[kinds[first]]]
    is_pool = np.bincount(of_pool, minlength=len(stems.dictionary)) <= _MOST_KINDS
    standing: dict[int, Kind] = {}
    for at in np.flatnonzero(is_pool[of_pool]).tolist():
        example = plane.kinds[kinds[first[at]]]
        title = stems.dictionary[of_pool[at]].as_py()
        standing[at] = Kind(title, "", example.constants, example.signature)
        is_pool[of_pool[at]] &= _can_stand_for(standing[at], example)
        is_pool[of_pool[at]] &= not (step_marker and re.search(step_marker, title))
    if not (is_member := is_member & is_pool[stem]).any():
        return plane, None

    # Those that are left come first, and then those of the pools.
    left, pools = np.flatnonzero(~is_member[name]), np.flatnonzero(is_pool[of_pool])
    now = np.empty(len(name), np.int32)
    now[kinds] = len(left) + np.searchsorted(pools, which)
    now[left] = np.arange(len(left))
    first_position = np.full(len(left) + len(pools), np.iinfo(np.int64).max)
    np.minimum.at(first_position, now, plane.first_position)
    fewer = Kinds([plane.kinds[at] for at in left] + [standing[at] for at in pools.tolist()])
    return (
        replace(plane, kinds=fewer, kind=now[plane.kind], first_position=first_position),
        Pools(titles.dictionary, is_member, plane.kind, name, now),
    )


def _are_many_and_brief(stem: Rows, time: NDArray[np.number]) -> Mask:
    """For each name. One that takes a good part of the time may be a finding of its own."""
    is_brief = time <= limits.POOLED_SHARE * np.bincount(stem, time)[stem]
    chosen: Mask = is_brief & (np.bincount(stem, is_brief)[stem] >= limits.FEWEST_IN_A_POOL)
    return chosen


def _can_stand_for(pool: Kind, member: Kind) -> bool:
    """Not if the digits mean something, as in a step's mark, a line of code or a layer's op."""
    has_facts = member.signature.labels or member.constants.keys() - {names.PYTORCH_CATEGORY}
    if has_facts or member.display_name or member.signature.occurrences is not None:
        return False  # Its row of `ops` would lack them.
    return (described := plain_host_op(member)) is not None and described == plain_host_op(pool)
