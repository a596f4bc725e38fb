"""The formats of trace. To add one, list its writer here and its file name in `store`."""

from collections.abc import Sequence
from typing import IO

from xfleet.trace._gzip import write_gzip
from xfleet.trace._options import Format
from xfleet.trace._perfetto import perfetto_pieces
from xfleet.trace._processes import Process
from xfleet.trace._write import Metadata, json_pieces, proto_pieces

_WRITERS = {"json": json_pieces, "proto": proto_pieces, "perfetto": perfetto_pieces}


def write_trace(
    file: IO[bytes],
    trace_format: Format,
    processes: Sequence[Process],
    metadata: Metadata,
    gzipped: bool,
    threads: int = 1,
) -> None:
    pieces = _WRITERS[trace_format](processes, metadata)
    if gzipped:
        write_gzip(file, pieces, threads)
    else:
        file.writelines(block for piece in pieces for block in piece)
