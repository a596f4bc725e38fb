"""The modules of a whole fleet."""

import pyarrow as pa

from xfleet._store.folder import module_name
from xfleet.fleet._views import Fleet
from xfleet.hlo import UnknownModuleError

_ORDERS = {"name": "name, sha256", "heap": "heap_trace_events DESC, name, sha256"}


def list_modules(fleet: Fleet, sort: str) -> pa.Table:
    return fleet.sql(f"""
        SELECT name, count(*) AS hosts, instructions, heap_trace_events, peak_bytes, sha256
        FROM modules GROUP BY ALL ORDER BY {_ORDERS[sort]}
    """)


def extract_module(fleet: Fleet, wanted: str) -> tuple[bytes, str | None]:
    """A module's bytes, and a note if others go by the same name. The first one wins."""
    found = fleet._rows(
        """
        SELECT sha256 FROM modules
        WHERE name = $wanted OR (length($wanted) >= 8 AND starts_with(sha256, $wanted))
        GROUP BY sha256 ORDER BY min((run, host))
        """,
        wanted=wanted,
    )
    if not found:
        raise UnknownModuleError(f"Module name: {wanted} is not found.")
    first, *others = (row["sha256"] for row in found)
    note = (
        f"{len(found)} different modules are called {wanted}. This is {first[:12]}; "
        f"to get another, --extract its hash: {', '.join(other[:12] for other in others[:5])}"
    )
    return fleet._catalog.folder.read(module_name(first)), note if others else None
