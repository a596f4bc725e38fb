"""The conversion written plainly on protobuf's own parser, for the kernel to be held to."""

from xfleet.protos.xplane_pb2 import XSpace

HIDDEN_EVENTS = {"MemoryAllocation", "MemoryDeallocation", "ParallelInterleaveInitializeInput"} | {
    stage + end
    for stage in ("Prefetch", "ParallelInterleave", "ParallelMap", "MapAndBatch", "ParseExample")
    for end in ("Produce", "Consume")
}
HIDDEN_STATS = {"_pt", "_p", "_ct", "_c", "_r", "flops", "program_id", "symbol_id"}


def text(raw):
    return raw.decode(errors="replace")


def stat_name(plane, key):
    known = key in plane.stat_metadata
    return text(plane.stat_metadata[key].name) if known else f"<unknown stat {key}>"


def stat_text(plane, stat):
    field = stat.WhichOneof("value")
    if field == "ref_value":
        return stat_name(plane, stat.ref_value)
    if field == "double_value":
        return f"{stat.double_value:g}"
    if field == "bytes_value":
        return "<opaque bytes>"
    return text(stat.str_value) if field == "str_value" else str(getattr(stat, field))


def events_of(data):
    """(plane, thread id, name, start, duration, args) for each event that a trace shows."""
    for plane in XSpace.FromString(data).planes:
        for line in plane.lines:
            for event in line.events:
                name, args, stats = f"<unknown event {event.metadata_id}>", {}, [*event.stats]
                if event.metadata_id in plane.event_metadata:
                    metadata = plane.event_metadata[event.metadata_id]
                    name, stats = text(metadata.name), [*metadata.stats, *stats]
                    if name in HIDDEN_EVENTS:
                        continue
                    if metadata.display_name:
                        name, args["long_name"] = text(metadata.display_name), name
                if event.HasField("num_occurrences"):
                    args["num_occurrences"] = str(event.num_occurrences)
                for stat in stats:
                    if stat.WhichOneof("value"):
                        args[stat_name(plane, stat.metadata_id)] = stat_text(plane, stat)
                yield (
                    text(plane.name),
                    line.display_id or line.id,
                    args.get("step_name", name),
                    line.timestamp_ns * 1000 + event.offset_ps,
                    event.duration_ps,
                    {key: value for key, value in args.items() if key not in HIDDEN_STATS},
                )
