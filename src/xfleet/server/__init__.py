"""The report of an output folder, live, with timelines that open in Perfetto."""

from xfleet.server._app import listen
from xfleet.server._site import Site

__all__: list[str] = []
