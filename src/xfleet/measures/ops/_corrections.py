"""The events whose recorded length is not that of their work."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet import thresholds
from xfleet.measures._intervals import Rows
from xfleet.measures.runtimes import _names as names
from xfleet.xspace import Line, Mask, Plane, Times

_PAIRING_CHUNK = 1 << 18


class Corrections(NamedTuple):
    """Traces keep those events as they were recorded."""

    rows: Rows  # Ascending.
    duration: Times

    def among(self, rows: slice | Rows) -> tuple[Rows, Times]:
        """The places of those that are among some ascending rows, and their durations."""
        if not len(self.rows):
            return self.rows, self.duration
        if isinstance(rows, slice):
            inside = (self.rows >= rows.start) & (self.rows < rows.stop)
            return self.rows[inside] - rows.start, self.duration[inside]
        places = np.searchsorted(rows, self.rows)
        inside = np.append(rows, -1)[places] == self.rows
        return places[inside], self.duration[inside]


NO_CORRECTIONS = Corrections(np.empty(0, np.intp), np.empty(0, np.int64))


def in_row_order(*parts: Corrections) -> Corrections:
    rows, duration = map(np.concatenate, zip(NO_CORRECTIONS, *parts, strict=True))
    return Corrections(rows[order := np.argsort(rows)], duration[order])


def overruns(gpu: Plane, streams: Sequence[Line], may_wait: Mask, horizon_ps: int) -> Corrections:
    """Kernels with an impossible end, cut to the usual length of their kind.

    Such a kernel outlasts the two after it on its stream, or the capture. Kinds that `may_wait`
    get only the second test, since a CUDA graph shows parallel kernels on one stream.
    """
    found = []
    for line in streams:
        start, duration, kind = (c[line.rows] for c in (gpu.start_ps, gpu.duration_ps, gpu.kind))
        order = np.argsort(start, kind="stable")
        ends = (start + duration)[order]
        is_odd = ends > horizon_ps
        is_odd[:-2] |= (ends[:-2] > ends[2:]) & ~may_wait[kind[order[:-2]]]
        if not is_odd.any():
            continue
        odd, sound = order[is_odd], order[~is_odd]
        count = np.bincount(kind[sound], minlength=len(may_wait))[kind[odd]]
        usual = np.bincount(kind[sound], duration[sound], len(may_wait))[kind[odd]] / count.clip(1)
        is_wrong = (count > 0) & (duration[odd] > thresholds.KERNEL_OVERRUN_FACTOR * usual)
        rows = odd[is_wrong] + line.rows.start
        found.append(Corrections(rows, usual[is_wrong].astype(np.int64)))
    return in_row_order(*found)


def until_completion(host: Plane) -> Corrections:
    """The ops that XLA on a CPU handed to a pool of threads, each until the pool was done.

    The event of such an op covers only the handing over. One named `end: ...` follows later.
    """
    prefix = names.OP_END
    ended = {k.name.removeprefix(prefix) for k in host.kinds if k.name.startswith(prefix)}
    if not ended:
        return NO_CORRECTIONS
    number = {name: index + 1 for index, name in enumerate(ended)}
    # Positive for an op, and the same but negative for its end.
    codes = [number.get(k.name) or -number.get(k.name[len(prefix) :], 0) for k in host.kinds]
    code = np.array(codes, np.int32)
    firsts = range(0, len(host), _PAIRING_CHUNK)
    apart = np.concatenate([_unpaired(host, code, at) for at in firsts])
    ops, ends = apart[code[host.kind[apart]] > 0], apart[code[host.kind[apart]] < 0]
    op_ids = host.integers(names.PRODUCER_ID, ops, -1)
    end_ids = host.integers(names.CONSUMER_ID, ends, -2)
    _, op, end = np.intersect1d(op_ids, end_ids, return_indices=True)
    ops, ends = ops[op], ends[end]
    length = _done_at(host, ends, host.start_ps[ops] + host.duration_ps[ops]) - host.start_ps[ops]
    is_longer = length > host.duration_ps[ops]
    return in_row_order(Corrections(ops[is_longer], length[is_longer]))


def _done_at(host: Plane, ends: Rows, handed_over: Times) -> Times:
    """The thread that finishes an op runs those that waited for it before it marks the end."""
    is_executor = np.array([kind.name == names.THUNK_EXECUTOR for kind in host.kinds])
    done: Times = host.start_ps[ends]
    for line in host.lines:
        if not len(here := np.flatnonzero((ends >= line.rows.start) & (ends < line.rows.stop))):
            continue
        runs = np.flatnonzero(is_executor[host.kind[line.rows]]) + line.rows.start
        start, end = host.start_ps[runs], host.start_ps[runs] + host.duration_ps[runs]
        order = np.argsort(end)
        before = np.searchsorted(end[order], done[here], side="right")
        began = np.append(-1, start[order])[before]
        done[here] = np.where(began >= handed_over[here], began, done[here])
    return done


def _unpaired(host: Plane, code_of_kind: NDArray[np.int32], first: int) -> Rows:
    """Most ops have their end inside them, in the next row, which saves reading their ids."""
    rows = slice(first, first + _PAIRING_CHUNK)
    code, start = code_of_kind[host.kind[rows]], host.start_ps[rows]
    is_pair = (code[:-1] > 0) & (code[1:] == -code[:-1])
    is_pair &= (start[1:] >= start[:-1]) & (start[1:] <= (start + host.duration_ps[rows])[:-1])
    is_paired = np.append(is_pair, False) | np.append(False, is_pair)
    return first + np.flatnonzero((code != 0) & ~is_paired)
