"""The modules of a whole fleet."""

import pyarrow as pa

from xfleet.hlo import UnknownModuleError
from xfleet.store import DamagedFileError, Views, module_name
from xfleet.words import first_of

_ORDERS = {"name": "name, sha256", "heap": "heap_trace_events DESC, name, sha256"}
_IS_WANTED = "name = $wanted OR (length($wanted) >= 8 AND starts_with(sha256, $wanted))"


def list_modules(views: Views, sort: str) -> pa.Table:
    return views.sql(f"""
        SELECT name, count(*) AS hosts, instructions, heap_trace_events, peak_bytes, sha256
        FROM modules GROUP BY ALL ORDER BY {_ORDERS[sort]}
    """)


def list_buffers(views: Views, wanted: str) -> pa.Table:
    """Of one module, or of all if none is wanted. The module with the highest peak comes first."""
    chosen = f"FROM modules WHERE $wanted = '' OR {_IS_WANTED}"
    if wanted and not views.rows(f"{chosen} LIMIT 1", wanted=wanted):
        raise UnknownModuleError(f"Module name: {wanted} is not found.")
    return views.sql(
        f"""
        SELECT module, bytes, shape, op, purpose, scope, source, sha256 FROM buffers JOIN (
            SELECT sha256, min(name) AS module, min(peak_bytes) AS peak {chosen} GROUP BY sha256
        ) USING (sha256) ORDER BY peak DESC, sha256, bytes DESC, op, shape
        """,
        {"wanted": wanted},
    )


def extract_module(views: Views, wanted: str) -> tuple[bytes, str | None]:
    """A module's bytes, and a note if others go by the same name. The first one wins."""
    found = views.rows(
        f"""
        SELECT sha256, any_value(bytes) AS bytes FROM modules WHERE {_IS_WANTED}
        GROUP BY sha256 ORDER BY min((run, host))
        """,
        wanted=wanted,
    )
    if not found:
        raise UnknownModuleError(f"Module name: {wanted} is not found.")
    first, *others = (row["sha256"] for row in found)
    hashes = [other[:12] for other in others]
    note = (
        f"{len(found)} different modules are called {wanted}. This is {first[:12]}; "
        f"to get another, --extract its hash: {', '.join(first_of(hashes, 5))}"
    )
    folder, name = views.catalog.folder, module_name(first)
    if (size := folder.size_of(name)) != found[0]["bytes"]:
        raise DamagedFileError.about(folder.path(name), size, found[0]["bytes"])
    return folder.read(name), note if others else None
