"""Tells from the start of a JSON file whose trace it is. Their names do not say."""

import codecs
import re
from typing import Literal, NamedTuple

from xfleet.readers._contents import head_of, read_input
from xfleet.storage import Storage

HEAD_BYTES = 1 << 16

_JAX_METADATA = re.compile(rb'"metadata"\s*:\s*{([^{}]*"highres-ticks"[^{}]*)')
_KINETO = re.compile(
    rb'"(distributedInfo|deviceProperties)"\s*:|"schemaVersion"(?s:.*)"traceEvents"\s*:'
    rb'|"cat"\s*:\s*"(cpu_op|user_annotation|cuda_runtime|python_function|gpu_memcpy|Operator)"'
)
_RANK = re.compile(rb'"distributedInfo"\s*:\s*{[^{}]*?"rank"\s*:\s*(\d{1,9})')
_BASE_NS = re.compile(rb'"baseTimeNanoseconds"\s*:\s*"?(\d{1,19}(\.\d+)?([eE]\+?\d\d?)?)')
_FIRST_US = re.compile(rb'"ts"\s*:\s*(\d{1,17})')
YEAR_2001_SECONDS = 1e9


class JsonHead(NamedTuple):
    writer: Literal["kineto", "jax", "xfleet"] | None
    rank: int | None = None
    began: float | None = None
    """In seconds since the epoch, if the head says."""
    since_base: float | None = None
    """The same from the trace's base time, which may be stated only after the events."""


def is_json(head: bytes) -> bool:
    """An XSpace starts with a newline too, so what follows must be a key."""
    return re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*)?{\s*"[\w -]{1,64}"\s*:|[{\[]', head) is not None


def is_utf16(head: bytes) -> bool:
    return head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def read_json_head(storage: Storage, path: str, size: int) -> JsonHead:
    """PyTorch may state its rank and its time last. Under gzip, that would be costly to reach."""
    found = json_head(head := head_of(storage, path, HEAD_BYTES))
    lacks = found.writer == "kineto" and None in (found.rank, found.began)
    if lacks and size > HEAD_BYTES and not path.endswith(".gz"):
        return json_head(head, read_input(storage, path, HEAD_BYTES, size - HEAD_BYTES))
    return found


def json_head(head: bytes, tail: bytes = b"") -> JsonHead:
    if not is_json(head):
        return JsonHead(None)
    if metadata := _JAX_METADATA.search(head):
        return JsonHead("xfleet" if b'"events_dropped"' in metadata[1] else "jax")
    if not _KINETO.search(head):
        return JsonHead(None)
    rank, base = (pattern.search(head) or pattern.search(tail) for pattern in (_RANK, _BASE_NS))
    number = int(rank[1]) if rank else None
    if not (first := _FIRST_US.search(head)):
        return JsonHead("kineto", number)
    seconds = (float(base[1]) / 1e9 if base else 0) + int(first[1]) / 1e6
    if seconds > YEAR_2001_SECONDS:
        return JsonHead("kineto", number, began=seconds)
    return JsonHead("kineto", number, since_base=seconds)
