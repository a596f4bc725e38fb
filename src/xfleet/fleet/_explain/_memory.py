"""The finding `memory`: a device is near its capacity, and what holds it."""

from collections.abc import Iterator

from xfleet.fleet._buffers import buffers_by_module
from xfleet.fleet._caveats import framework_of
from xfleet.fleet._explain._advice import advice
from xfleet.fleet._explain._finding import Finding
from xfleet.fleet._run_data import RunData
from xfleet.words import code, scaled

_NEARLY_FULL = """
    SELECT run, host, device, peak_bytes, capacity_bytes FROM devices
    WHERE device ^@ '/device:' AND peak_bytes >= 0.9 * capacity_bytes AND capacity_bytes > 0
    ORDER BY peak_bytes / capacity_bytes DESC, host, device
"""


def memory(run: RunData) -> Iterator[Finding]:
    if not (full := run.rows(_NEARLY_FULL)):
        return
    host, device, peak, capacity = full[0].values()
    text = f"{device} of {host} peaks at {scaled(peak, 'B')} of its {scaled(capacity, 'B')}"
    text += f" ({peak / capacity:.0%})"
    text += f", and {len(full) - 1:,} more are nearly full." if full[1:] else "."
    _, module, buffers = next(iter(run.once(buffers_by_module)), ("", "", []))
    largest = buffers[0] if buffers else None
    if largest:
        text += (
            f" The largest module, {code(module)}, needs "
            f"{scaled(sum(buffer.bytes for buffer in buffers), 'B')}. Its largest buffer has "
            f"{scaled(largest.bytes, 'B')}: {largest.shape} of {code(largest.op or 'no op')}"
            f"{f', from {largest.source}' if largest.source else ''}. "
            "`xfleet modules --buffers` lists them all."
        )
    hosts = sorted({row["host"] for row in full})
    yield Finding(
        kind="memory",
        hosts=hosts if len(hosts) < len(run.profiles) else [],
        device=device,
        cause=largest.op if largest else None,
        scope=largest.scope if largest else None,
        source=largest.source if largest else None,
        text=text,
        advice=advice("memory", framework_of(run)),
    )
