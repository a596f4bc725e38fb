"""An estimate as text, as a trace, and as a picture."""

import io
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from xfleet.cost._estimate import Estimate, NodeCost
from xfleet.cost._headline import headline
from xfleet.cost._measured import Comparison, Row
from xfleet.protos.xplane_pb2 import XPlane, XSpace
from xfleet.trace import TraceOptions, convert_profile
from xfleet.words import counted
from xfleet.xspace import MAX_PS, decode_profile

_LISTED = 15
_INK = 'fill="#2f6fc0" fill-opacity="0.7"'


class OpCount(NamedTuple):
    description: str
    count: int  # type: ignore[assignment]
    individual_ns: int  # Of the last such node, which is all that TensorFlow keeps.
    total_ns: int


def op_counts(nodes: Sequence[NodeCost]) -> list[OpCount]:
    counts: dict[str, OpCount] = {}
    for node in nodes:
        _, count, _, total = counts.get(node.description, ("", 0, 0, 0))
        counts[node.description] = OpCount(
            node.description, count + node.executions, node.each_ns, total + node.execution_ns
        )
    return sorted(counts.values())


def totals(nodes: Sequence[NodeCost], by: str) -> dict[str, int]:
    time: Counter[str] = Counter()
    for node in nodes:
        time[getattr(node, by)] += node.execution_ns
    return dict(time.most_common())


def summary(estimate: Estimate, comparison: Comparison | None) -> str:
    lines = [*headline(estimate, comparison), "", *_estimated(estimate)]
    lines += _compared(comparison) if comparison else []
    return "\n".join([*lines, ""])


def _us(ns: float | None) -> str:
    return f"{'-' if ns is None else format(ns / 1000, ',.3f'):>14}"


def _estimated(estimate: Estimate) -> Iterator[str]:
    nodes = estimate.nodes
    yield "Per-op execution time (us):"
    yield from (f"{_us(ns)}  {op}" for op, ns in totals(nodes, "op").items())
    yield "Per-device execution time (us):"
    for device, ns in totals(nodes, "device").items():
        peak = estimate.peak_bytes.get(device)
        yield f"{_us(ns)}  {device}" + ("" if peak is None else f", peak memory {peak:,} bytes")
    yield "Op counts (count, individual cost in us, total in us):"
    for each in op_counts(nodes):
        yield f"{each.count:>8,}{_us(each.individual_ns)}{_us(each.total_ns)}  {each.description}"
    yield f"Critical path execution time: {_us(estimate.total_ns).strip()} us"
    chain = (
        f"{_us(estimate.longest_chain_ns).strip()} us, over {len(estimate.longest_chain):,} nodes"
    )
    yield f"Longest chain of dependencies: {chain}"


def _compared(comparison: Comparison) -> Iterator[str]:
    def line(row: Row) -> str:
        counts = "".join(f"{'-' if n is None else format(n, 'g'):>7}" for n in row[1:3])
        ratio = "" if row.ratio is None else f"{row.ratio:.2f}"
        names = "" if row.ratio else f"  {row.names[0]}"
        times = _us(row.estimated_ns) + _us(row.measured_ns)
        return f"{counts}{times}{ratio:>8}  {row.description}{names}"

    yield f"Compared with the profile: {comparison.matched_share:.1%} of its op time is matched."
    yield (
        f"Per step, over {counted(comparison.steps, 'step')} "
        "(estimated count, measured count, estimated us, measured us, ratio):"
    )
    for title, sides in [
        ("On both sides", (True, True)),
        ("Only measured", (False, True)),
        ("Only estimated", (True, False)),
    ]:
        rows = [
            r
            for r in comparison.rows
            if (r.estimated_ns is not None, r.measured_ns is not None) == sides
        ]
        yield from [f"{title}:", *map(line, rows[:_LISTED])] if rows else []
        if len(rows) > _LISTED:
            yield f"  and {len(rows) - _LISTED:,} more in estimate.json"


def schedule_trace(estimate: Estimate) -> bytes:
    """The schedule as a profile, and that through the trace writer."""
    space = XSpace()
    planes: dict[str, XPlane] = {}
    for key, node in enumerate(estimate.nodes):
        if node.device not in planes:
            planes[node.device] = space.planes.add(id=len(planes), name=node.device.encode())
            planes[node.device].lines.add(name=b"Estimate")
            planes[node.device].stat_metadata[1].name = b"description"
        plane = planes[node.device]
        metadata = plane.event_metadata[key]
        metadata.name = node.name.encode()
        metadata.stats.add(metadata_id=1, str_value=node.description.encode())
        start, duration = (min(ns * 1000, MAX_PS) for ns in (node.start_ns, node.execution_ns))
        plane.lines[0].events.add(metadata_id=key, offset_ps=start, duration_ps=duration)
    profile = decode_profile(space.SerializeToString())
    convert_profile(profile, TraceOptions(max_events=0)).write(file := io.BytesIO())
    return file.getvalue()


def scatter_plot(comparison: Comparison) -> str:
    """SVG of estimated against measured time, on log scales, with a point a description."""
    points = [
        (r.measured_ns, r.estimated_ns, r)
        for r in comparison.rows
        if r.measured_ns and r.estimated_ns
    ]
    logs = [math.log10(ns) for point in points for ns in point[:2]] or [0]
    low, high = math.floor(min(logs)), math.floor(max(logs)) + 1

    def at(ns: float) -> float:
        return round(480 * (math.log10(ns) - low) / (high - low), 1)

    parts = ['<path d="M0 0L480 -480" stroke="#5b6577" stroke-dasharray="4"/>']
    for power in range(low, high + 1):
        place, label = at(10.0**power), f"{10.0 ** (power - 3):g}"
        parts.append(f'<path d="M{place} 0v-480M0 -{place}h480" stroke="#d9dee7"/>')
        parts.append(f'<text x="{place}" y="18">{label}</text>')
        parts.append(f'<text x="-8" y="{4 - place}" text-anchor="end">{label}</text>')
    for measured, estimated, row in points:
        title = f"<title>{escape(row.description)}</title>"
        parts.append(
            f'<circle cx="{at(measured)}" cy="-{at(estimated)}" r="5" {_INK}>{title}</circle>'
        )
    return f"""<svg xmlns="http://www.w3.org/2000/svg" viewBox="-80 -500 590 550"
 text-anchor="middle" font-family="sans-serif" font-size="12">
<rect x="-80" y="-500" width="590" height="550" fill="#fff"/>
<text x="240" y="42">measured, us a step</text>
<text x="240" y="-62" transform="rotate(-90)">estimated, us a step</text>
{"".join(parts)}</svg>
"""
