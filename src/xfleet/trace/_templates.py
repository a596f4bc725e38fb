"""How each kind of event looks in a trace: its name and its args, escaped once."""

from collections.abc import Iterator, Mapping
from json.encoder import encode_basestring
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet.protos.trace_pb2 import Device, TraceEvent
from xfleet.trace._render import Renderer, Syntax
from xfleet.xspace._model import Kind, Mask, Plane, Signature, Value

Rows = NDArray[np.uint32]

_PIPELINE_STAGES = ["Prefetch", "ParallelInterleave", "ParallelMap", "MapAndBatch", "ParseExample"]
HIDDEN_EVENTS = frozenset(
    ["MemoryAllocation", "MemoryDeallocation", "ParallelInterleaveInitializeInput"]
    + [stage + end for stage in _PIPELINE_STAGES for end in ("Produce", "Consume")]
)
_HIDDEN_STATS = frozenset(["_pt", "_p", "_ct", "_c", "_r", "flops", "program_id", "symbol_id"])


def visible(plane: Plane) -> Mask:
    """Which events a trace shows."""
    is_shown = np.array([kind.name not in HIDDEN_EVENTS for kind in plane.kinds], bool)
    return np.ones(len(plane), bool) if is_shown.all() else is_shown[plane.kind]


def title(kind: Kind) -> str:
    step_name = kind.label("step_name")
    return (kind.display_name or kind.name) if step_name is None else _as_text(step_name)


class _Form(NamedTuple):
    """What the kinds with one signature have in common."""

    first_key: int  # -1 if no stat is rendered for each event.
    labels: Mapping[str, str]
    own: frozenset[str]  # The stats on the event, which override those on its metadata.


def compile_renderer(plane: Plane, syntax: Syntax) -> Renderer:
    keys: list[bytes] = []
    forms: dict[int, _Form] = {}
    heads, first_keys = [], []
    head = _proto_head if syntax == Syntax.PROTO else _json_head
    is_whole_event = syntax != Syntax.ARGS
    for kind in plane.kinds:
        signature = kind.signature
        if (form := forms.get(signature.key)) is None:
            shown = [_key(name, syntax) for name in _shown_stats(signature)]
            first_key = len(keys) if any(shown) else -1
            own = frozenset(name for name in signature.stats if name is not None)
            form = _Form(first_key, _shown(signature.labels), own)
            forms[signature.key] = form
            keys += shown
        name = title(kind) if is_whole_event else None
        heads.append(head(name, _shared_args(kind, form), form.first_key >= 0))
        first_keys.append(form.first_key)

    is_proto = syntax == Syntax.PROTO
    refs = {
        key: (name if is_proto else encode_basestring(name)[1:-1]).encode()
        for key, name in plane.stat_names.items()
    }
    return Renderer(syntax, plane, heads, first_keys, keys, refs)


def blocks(
    renderer: Renderer, rows: Rows, threads: Rows, process: int = 0, shift_ps: int = 0
) -> Iterator[bytearray]:
    while len(rows):
        block, done = renderer.block(rows, threads, process, shift_ps)
        yield block
        rows, threads = rows[done:], threads[done:]


def _as_text(value: Value) -> str:
    if isinstance(value, bytes):
        return "<opaque bytes>"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _shown_stats(signature: Signature) -> list[str | None]:
    """The stats to render for each event; None for those that are hidden, overridden or shared."""
    last = {name: index for index, name in enumerate(signature.stats)}
    return [
        None if last[name] > index or name in _HIDDEN_STATS or name in signature.labels else name
        for index, name in enumerate(signature.stats)
    ]


def _shown(stats: Mapping[str, Value]) -> dict[str, str]:
    return {name: _as_text(value) for name, value in stats.items() if name not in _HIDDEN_STATS}


def _shared_args(kind: Kind, form: _Form) -> dict[str, str]:
    args = {"long_name": kind.name} if kind.display_name else {}
    if kind.signature.occurrences is not None:
        args["num_occurrences"] = str(kind.signature.occurrences)
    if kind.constants:
        args |= _shown(kind.constants)
    for overridden in form.own.intersection(args):
        del args[overridden]
    args |= form.labels
    return args


def _key(name: str | None, syntax: Syntax) -> bytes:
    if name is None:
        return b""
    if syntax == Syntax.PROTO:
        # A map entry's key is field 1, like a device's name. Protobuf leaves an empty one out.
        return Device(name=name).SerializeToString() or b"\n\0"
    return f'{encode_basestring(name)}:"'.encode()


def _proto_head(name: str | None, args: Mapping[str, str], more_args: bool) -> bytes:
    return TraceEvent(name=name, args=args).SerializeToString(deterministic=True)


def _json_head(name: str | None, args: Mapping[str, str], more_args: bool) -> bytes:
    """With no name, the start of the args alone."""
    shared = ""
    for key, value in args.items():
        shared += f"{encode_basestring(key)}:{encode_basestring(value)},"
    if name is None:
        return ("{" + shared if shared or more_args else "{}").encode()
    opening = ',"args":{' if shared or more_args else ""
    return f',"name":{encode_basestring(name)}{opening}{shared}'.encode()
