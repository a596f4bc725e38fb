"""Questions to an output folder."""

from xfleet.fleet._views import Fleet

__all__ = ["Fleet"]
