"""How each kind of event looks in a trace: its name and its args, escaped once."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from msgspec.json import encode as _as_json
from numpy.typing import NDArray

from xfleet.protos.trace_pb2 import Device, TraceEvent
from xfleet.trace._render import Renderer, Syntax, Texts
from xfleet.xspace import Kind, Kinds, Mask, Plane, Signature, Times, Value

Rows = NDArray[np.uint32]

_PIPELINE_STAGES = ["Prefetch", "ParallelInterleave", "ParallelMap", "MapAndBatch", "ParseExample"]
HIDDEN_EVENTS = frozenset(
    ["MemoryAllocation", "MemoryDeallocation", "ParallelInterleaveInitializeInput"]
    + [stage + end for stage in _PIPELINE_STAGES for end in ("Produce", "Consume")]
)
_HIDDEN_STATS = frozenset(["_pt", "_p", "_ct", "_c", "_r", "flops", "program_id", "symbol_id"])


def visible(plane: Plane) -> Mask:
    """Which events a trace shows."""
    kinds = plane.kinds
    is_shown: Mask = kinds.once(
        visible, lambda: np.array([kind.name not in HIDDEN_EVENTS for kind in kinds], bool)
    )
    return np.ones(len(plane), bool) if is_shown.all() else is_shown[plane.kind]


def title(kind: Kind) -> str:
    return _title(kind, _step_name(kind))


def _title(kind: Kind, step_name: str | None) -> str:
    return (kind.display_name or kind.name) if step_name is None else step_name


def _step_name(kind: Kind) -> str | None:
    return None if (name := kind.label("step_name")) is None else _as_text(name)


class _Form(NamedTuple):
    """What the kinds with one signature have in common."""

    first_key: int  # -1 if no stat is rendered for each event.
    labels: Mapping[str, str]
    own: frozenset[str]  # The stats on the event, which override those on its metadata.


class _Shared(NamedTuple):
    """What the kinds that differ only in their names have in common."""

    step_name: str | None  # It takes the place of the name.
    args: Mapping[str, str]
    has_long_name: bool  # Whether that arg may hold the name, where there is a display name.
    has_more_args: bool


class Spelling(NamedTuple):
    """How a syntax writes what is known before the events are."""

    syntax: Syntax
    head: Callable[[str, Mapping[str, str], bool], bytes]
    """Given a kind's name, its shared args, and whether each event has more."""
    key: Callable[[str], bytes]
    ref: Callable[[str], bytes]
    """For a value that is in the plane's dictionary."""


def compile_renderer(plane: Plane, spelling: Spelling) -> Renderer:
    kinds = plane.kinds
    templates = kinds.once(_templates, lambda: _templates(kinds, spelling), spelling)
    refs = {key: spelling.ref(name) for key, name in plane.stat_names.items()}
    return Renderer(spelling.syntax, plane, *templates, refs)


def _templates(kinds: Kinds, spelling: Spelling) -> tuple[Texts, Times, Texts]:
    keys: list[bytes] = []
    spelt = cache(lambda name: b"" if name is None else spelling.key(name))
    forms: dict[int, _Form] = {}
    examples, group = kinds.alike
    for signature in (kind.signature for kind in examples):
        if signature.key not in forms:
            shown = [*map(spelt, _shown_stats(signature))]
            own = frozenset(name for name in signature.stats if name is not None)
            first_key = len(keys) if any(shown) else -1
            forms[signature.key] = _Form(first_key, _shown(signature.labels), own)
            keys += shown
    of_groups = [forms[kind.signature.key] for kind in examples]
    shared = [*map(_shared, examples, of_groups)]

    def head(kind: Kind, index: int) -> bytes:
        step_name, args, has_long_name, has_more = shared[index]
        if kind.display_name and has_long_name:
            args = {"long_name": kind.name, **args}
        return spelling.head(_title(kind, step_name), args, has_more)

    first_keys = np.array([form.first_key for form in of_groups], np.int64)[group]
    return Texts([*map(head, kinds, group.tolist())]), first_keys, Texts(keys)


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


def _shared(kind: Kind, form: _Form) -> _Shared:
    args = {}
    if kind.signature.occurrences is not None:
        args["num_occurrences"] = str(kind.signature.occurrences)
    if kind.constants:
        args |= _shown(kind.constants)
    for overridden in form.own.intersection(args):
        del args[overridden]
    args |= form.labels
    return _Shared(_step_name(kind), args, "long_name" not in form.own, form.first_key >= 0)


def _proto_head(name: str, args: Mapping[str, str], more_args: bool) -> bytes:
    return TraceEvent(name=name, args=args).SerializeToString(deterministic=True)


def _proto_key(name: str) -> bytes:
    # A map entry's key is field 1, like a device's name. Protobuf leaves an empty one out.
    return Device(name=name).SerializeToString() or b"\n\0"


def _json_head(name: str, args: Mapping[str, str], more_args: bool) -> bytes:
    if args:
        return b',"name":%b,"args":%b,' % (_as_json(name), _as_json(args)[:-1])
    return b',"name":%b%b' % (_as_json(name), b',"args":{' * more_args)


def _args_head(name: str, args: Mapping[str, str], more_args: bool) -> bytes:
    return _as_json(args)[:-1] + b"," if args else b"{" if more_args else b"{}"


def _json_key(name: str) -> bytes:
    return _as_json(name) + b':"'


def _json_ref(text: str) -> bytes:
    return _as_json(text)[1:-1]


JSON = Spelling(Syntax.JSON, _json_head, _json_key, _json_ref)
ARGS = Spelling(Syntax.ARGS, _args_head, _json_key, _json_ref)
PROTO = Spelling(Syntax.PROTO, _proto_head, _proto_key, str.encode)
