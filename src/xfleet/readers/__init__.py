"""Turns the files that users have into bytes and profiles, or says why it cannot."""

from xfleet.readers._archives import Listing, look_into, why_packed
from xfleet.readers._contents import (
    Stream,
    UnreadableInputError,
    digest_of,
    length_in,
    likely_length,
    read_contents,
)
from xfleet.readers._formats import (
    ProfileFile,
    is_named_export,
    is_named_json,
    may_be_an_export,
    plain_name,
    read_profile,
    read_profile_from,
    without_copy_marks,
)
from xfleet.readers._headers import Header, is_an_export, read_header
from xfleet.readers._jax_json import read_jax_json
from xfleet.readers._json_heads import captured_size, read_json_head, writer_of

__all__ = ["read_profile"]
