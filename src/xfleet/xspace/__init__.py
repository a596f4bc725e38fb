"""XSpace profiles, decoded once into columns."""

from xfleet.xspace._decode import decode_profile
from xfleet.xspace._model import Profile

__all__ = ["Profile", "decode_profile"]
