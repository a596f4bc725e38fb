"""Writes Riegeli files and PyTorch's traces."""

import json
import struct

import pyarrow as pa

from xfleet.readers._highway import riegeli_hash

_CODECS = {"brotli": b"b", "zstd": b"z", None: b"\0"}


def varint(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def chunk(*records, codec="brotli", kind="r", has_hashes=True):
    def packed(data):
        return varint(len(data)) + pa.compress(data, codec, asbytes=True) if codec else data

    sizes = packed(b"".join(varint(len(record)) for record in records))
    data = _CODECS[codec] + varint(len(sizes)) + sizes + packed(b"".join(records))
    data = data if records else b""
    word, size = ord(kind) | len(records) << 8, sum(map(len, records))
    header = struct.pack("<QQQQ", len(data), riegeli_hash(data) * has_hashes, word, size)
    return struct.pack("<Q", riegeli_hash(header) * has_hashes) + header + data


def riegeli(*chunks):
    data, payload = chunk(kind="s") + b"".join(chunks), (1 << 16) - 24
    header = b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f" + bytes(16)
    return b"".join(header + data[at : at + payload] for at in range(0, len(data), payload))


def span(category, name, ts, dur, pid=100, tid=1, **args):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": ts,
        "dur": dur,
        "args": args,
    }


def kineto(*events, rank=None, indent=None, **after_the_events):
    about = {} if rank is None else {"distributedInfo": {"backend": "nccl", "rank": rank}}
    document = {"schemaVersion": 1, **about, "traceEvents": events, **after_the_events}
    return json.dumps(document, indent=indent).encode()
