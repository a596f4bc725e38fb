"""Knows a file of ours by what is in it, for when no commit says that we wrote it."""

import re
import zlib

from xfleet.store._entries import Stamp
from xfleet.store._folder import REPORT_FILE, Folder

AVRO_SYNC_MARKER = b"xfleet avro sync"  # Fixed, so that the same rows give the same bytes.
TRACE_NAME = re.compile(
    r"traces/(.+?)(\.part-\d+|\.stalls)?\.trace\.(json\.gz|pftrace\.gz|pb)", re.DOTALL
)

_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
# JAX's metadata ends after the first key, and that of a merged trace has no `trim`.
_JSON_TRACE = re.compile(
    rb'{"displayTimeUnit":"ns","metadata":{"highres-ticks":true,'
    rb'"events":\d+,"events_dropped":\d+,"trim":'
)
_PERFETTO_TRACE = re.compile(rb"\n.{1,8}\n\x06events\x12.*\n\x04trim\x12", re.DOTALL)
_PROTO_TRACE = b"\n\x0ctime_base_ns\x12"  # An entry of the map that only our Trace has.
_PROTO_THREADS_BYTES = 4 << 20  # They come before that map.
_AVRO_MAGIC = b"Obj\x01"
_REPORT = re.compile(
    rb'<!doctype html>\n<html lang="en">\n(<meta [^\n]*>\n)+<title>xfleet report</title>'
)
_REPORT_HEAD = (
    b'<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
    b'<meta name="viewport" content="width=device-width, initial-scale=1">\n'
)
# For one that was cut short before the end of its title. The second is from format 1.
_REPORT_OPENINGS = (
    _REPORT_HEAD + b"<title>xfleet report</title>",
    _REPORT_HEAD + b'<meta http-equiv="Content-Security-Policy" '
    b"content=\"default-src 'none'; style-src 'unsafe-inline'\">\n<title>xfleet report</title>",
)


def trace_stamp(name: str, size: int) -> Stamp:
    return Stamp(size, _GZIP_HEADER if name.endswith(".gz") else b"\n")


def bears_our_signature(folder: Folder, name: str) -> bool:
    if name == REPORT_FILE:
        head = folder.read(name, 4096)
        return bool(_REPORT.match(head)) or any(each.startswith(head) for each in _REPORT_OPENINGS)
    if name.startswith("indexes/"):
        head = folder.read(name, 8192)
        return head.startswith(_AVRO_MAGIC) and AVRO_SYNC_MARKER in head
    if not TRACE_NAME.fullmatch(name):
        return False
    if name.endswith(".pb"):
        return _PROTO_TRACE in folder.read(name, _PROTO_THREADS_BYTES)
    try:
        text = zlib.decompressobj(wbits=31).decompress(folder.read(name, 4096), 256)
    except zlib.error:
        return False
    return bool(_JSON_TRACE.match(text) or _PERFETTO_TRACE.match(text))
