"""Reads the `*.trace.json.gz` that JAX writes beside its XSpace."""

import re
from collections import defaultdict
from typing import Any

from xfleet import BadInputError, limits
from xfleet.protos.xplane_pb2 import XEventMetadata, XLine, XPlane
from xfleet.readers._contents import Pieces
from xfleet.readers._trace_events import Dialect, JsonTrace, line_id
from xfleet.xspace import HOST_PLANE, Column, LineOfRows, Profile, decode_profile

LACKS = (
    "it is JAX's JSON, which has no HLO, wall clock or device peaks, and may have been cut off at "
    "a million events: keep the *.xplane.pb if you can"
)
_COSTS = ("model_flops", "flops", "bytes_accessed")
# An XSpace has these once for each op, and the JSON repeats them as text on every event.
_CONSTANTS = ("long_name", "hlo_category", "tf_op", "source", "source_stack", *_COSTS)
_INTEGERS = """step_num group_id run_id program_id correlation_id device_offset_ps id
    device_duration_ps bytes_allocated bytes_reserved bytes_available index_on_host"""
_DIALECT = Dialect(constants=_CONSTANTS, integers=set(_INTEGERS.split()))
_MODULE = re.compile(r"(.*)\((\d{1,20})\)", re.DOTALL)
_PLANE = re.compile(r"/(device|host):.*|#Chip.*", re.DOTALL)


def read_jax_json(pieces: Pieces, threads: int = 1) -> Profile:
    trace = JsonTrace(pieces, _DIALECT)
    warnings, damage = [LACKS, *trace.warnings], trace.damage
    _give_ops_their_modules(trace)
    lines: dict[Any, list[LineOfRows]] = defaultdict(list)
    for number, ((pid, tid), rows) in enumerate(trace.rows.items()):
        name = trace.thread_names.get((pid, tid), "").encode()
        line = XLine(id=line_id(tid, number), name=name)
        lines[pid].append(LineOfRows(line.SerializeToString(), rows))
    if len(lines) > limits.PLANES:
        raise BadInputError(f"it has more than {limits.PLANES:,} processes, which is the limit")
    planes = [(_plane(trace.process_names.get(pid, "")), some) for pid, some in lines.items()]
    kinds = [_kind(trace, *kind) for kind in trace.table.kinds]
    names, besides = [name for name, _ in kinds], [rest.SerializeToString() for _, rest in kinds]
    profile = decode_profile(trace.serialized(planes, names, besides), threads=threads)
    profile.warnings += warnings
    profile.damage = damage
    return profile


def _plane(process_name: str) -> XPlane:
    """The name may begin with that of the host."""
    name = found[0] if (found := _PLANE.search(process_name)) else process_name or HOST_PLANE
    number = re.fullmatch(r"/device:[A-Z]+:(\d{1,4})", name)
    return XPlane(id=int(number[1]) if number else 0, name=name.encode())


def _kind(trace: JsonTrace, name: str, _: str, *values: str) -> tuple[str, XEventMetadata]:
    """Its name, and all else."""
    constants: dict[str, Any] = dict(zip(_CONSTANTS, values, strict=False))
    for key in _COSTS:
        if re.fullmatch(r"\d{1,18}", constants.get(key, "")):
            constants[key] = int(constants[key])
    long_name = constants.pop("long_name", "")
    display_name = name.encode() if long_name else b""
    return long_name or name, XEventMetadata(
        display_name=display_name, stats=trace.stats(constants)
    )


def _give_ops_their_modules(trace: JsonTrace) -> None:
    """The JSON drops `program_id`, but a TPU's op runs inside its module's event."""
    by_name = {(pid, trace.thread_names.get((pid, tid))): r for (pid, tid), r in trace.rows.items()}
    stats = {
        key: trace.table.encoded_stats({"hlo_module": found[1], "program_id": int(found[2])})
        for (name, *_), key in trace.table.kinds.items()
        if (found := _MODULE.fullmatch(name))
    }
    for (pid, name), ops in by_name.items():
        if name == "XLA Ops" and (modules := by_name.get((pid, "XLA Modules"))) is not None:
            around = trace.around(ops, modules)
            trace.add_stats(
                ops[around >= 0], trace.columns[Column.KIND][around[around >= 0]], stats
            )
