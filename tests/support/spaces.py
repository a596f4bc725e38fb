"""Builds XSpaces from a few words."""

from xfleet.protos.xplane_pb2 import XPlane, XSpace

US = 1_000_000
MS = 1000 * US


def _bytes(text):
    return text if isinstance(text, bytes) else text.encode()


class Opaque(bytes):
    """A bytes stat. Plain bytes stand for text."""


def event(name, start=0, duration=1, **stats):
    return name, start, duration, stats


def line(*events, id=1, name="thread", **fields):
    return events, {"id": id, "name": _bytes(name), **fields}


def plane(name, *lines, id=0, stats=None, constants=None):
    """`constants` maps an event's name to the stats of its metadata."""
    result = XPlane(id=id, name=_bytes(name))
    event_ids, stat_ids = {}, {}

    def add_stats(target, values):
        for key, value in values.items():
            stat_id = stat_ids.setdefault(key, len(stat_ids) + 1)
            result.stat_metadata[stat_id].name = _bytes(key)
            stat = target.add(metadata_id=stat_id)
            if isinstance(value, Opaque):
                stat.bytes_value = bytes(value)
            elif isinstance(value, str | bytes):
                stat.str_value = _bytes(value)
            elif isinstance(value, float):
                stat.double_value = value
            elif value is not None:
                stat.int64_value = value

    def metadata_id(event_name):
        if event_name not in event_ids:
            key = event_ids[event_name] = len(event_ids) + 1
            entry = result.event_metadata[key]
            entry.id, entry.name = key, _bytes(event_name)
            add_stats(entry.stats, (constants or {}).get(event_name, {}))
        return event_ids[event_name]

    add_stats(result.stats, stats or {})
    for events, fields in lines:
        target = result.lines.add(**fields)
        for event_name, start, duration, values in events:
            added = target.events.add(
                metadata_id=metadata_id(event_name), offset_ps=start, duration_ps=duration
            )
            add_stats(added.stats, values)
    for event_name in constants or {}:
        metadata_id(event_name)
    return result


def host(*events, **fields):
    return plane("/host:CPU", line(*events, **fields))


def space(*planes, **fields):
    return XSpace(planes=planes, **fields).SerializeToString()
