"""Where a host's time went: by op, by kernel and by step. docs/measures.md has the definitions."""

from xfleet.measures._measure import measure_profile

__all__ = ["measure_profile"]
