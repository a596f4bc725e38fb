import gzip
import io

from hypothesis import given
from hypothesis import strategies as st

from xfleet.trace._gzip import write_gzip


def zipped(pieces, threads=1):
    write_gzip(file := io.BytesIO(), pieces, threads)
    return file.getvalue()


@given(st.lists(st.lists(st.text("ab", max_size=40).map(str.encode), max_size=3), max_size=4))
def test_pieces_of_any_size_come_back_whole_and_alike_from_any_number_of_threads(pieces):
    assert gzip.decompress(zipped(pieces)) == b"".join(map(b"".join, pieces))
    assert zipped(pieces, threads=3) == zipped(pieces)
