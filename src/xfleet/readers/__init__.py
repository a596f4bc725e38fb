"""Turns the files that users have into bytes and profiles, or says why it cannot."""

from xfleet.readers._contents import (
    Stream,
    UnreadableInputError,
    digest_of,
    length_in,
    likely_length,
    read_contents,
)
from xfleet.readers._formats import ProfileFile, is_named_json, read_profile
from xfleet.readers._jax_json import read_jax_json
from xfleet.readers._json_heads import YEAR_2001_SECONDS, JsonHead, read_json_head

__all__: list[str] = []
