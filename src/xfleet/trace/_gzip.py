"""One gzip member, compressed in pieces by several threads.

Browsers stop reading after the first member, so the pieces are not members of their own. Each is
a run of deflate blocks that ends on a byte boundary, and their checksums are combined.
"""

import struct
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import IO, NamedTuple

from isal import isal_zlib

Piece = Iterable[bytes | bytearray]

_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # No name and no time, so reruns give the same bytes.
_FINAL_BLOCK = b"\x03\0"
_RAW_DEFLATE = -14  # With half the largest window, it is 2 to 6% quicker and within 2% in size.
_LEVEL = 1
_PRIMER_BYTES = 8


class _Deflated(NamedTuple):
    data: bytes
    crc: int
    size: int


def write_gzip(file: IO[bytes], pieces: Iterable[Piece], threads: int) -> None:
    """Writes the pieces in order. Each is iterated, so rendered, by the thread that deflates it."""
    crc = size = 0
    file.write(_HEADER)
    for piece in map(_deflate, pieces) if threads == 1 else _deflate_ahead(pieces, threads):
        file.write(piece.data)
        crc = isal_zlib.crc32_combine(crc, piece.crc, piece.size)
        size += piece.size
    file.write(_FINAL_BLOCK + struct.pack("<II", crc, size % (1 << 32)))


def _deflate(blocks: Piece) -> _Deflated:
    """With no history, what ISA-L writes depends on its own address. So it is given some."""
    blocks = filter(None, blocks)
    first = memoryview(next(blocks, b""))
    primer = bytes(first[:_PRIMER_BYTES])
    compressor = isal_zlib.compressobj(_LEVEL, wbits=_RAW_DEFLATE, memLevel=9, zdict=primer)
    chunks = [_stored_block(primer)]
    crc, size = isal_zlib.crc32(primer), len(primer)
    for block in chain([first[_PRIMER_BYTES:]], blocks):
        chunks.append(compressor.compress(block))
        crc = isal_zlib.crc32(block, crc)
        size += len(block)
    chunks.append(compressor.flush(isal_zlib.Z_FULL_FLUSH))
    return _Deflated(b"".join(chunks), crc, size)


def _stored_block(data: bytes) -> bytes:
    return struct.pack("<BHH", 0, len(data), len(data) ^ 0xFFFF) + data


def _deflate_ahead(pieces: Iterable[Piece], threads: int) -> Iterator[_Deflated]:
    """Like Executor.map, but a slow disk cannot make the results pile up."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[_Deflated]] = deque()
        for piece in pieces:
            pending.append(pool.submit(_deflate, piece))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()
