"""The distinct modules of a folder. The view would open a shard for each commit."""

from collections import Counter
from typing import NamedTuple

from xfleet.store import Catalog, DamagedFileError, module_rows


class Module(NamedTuple):
    name: str
    sha256: str
    instructions: int
    peak_bytes: int | None
    profiles: int  # How many have it.


def distinct_modules(catalog: Catalog) -> list[Module]:
    """Those that need most memory come first."""
    try:
        rows = module_rows(catalog)
    except DamagedFileError:
        if not catalog.refresh():  # Else `tidy` may have moved a shard.
            raise
        return distinct_modules(catalog)
    counts = Counter((r["name"], r["sha256"], r["instructions"], r["peak_bytes"]) for r in rows)
    modules = (Module(*fields, profiles) for fields, profiles in counts.items())
    return sorted(modules, key=lambda each: (-(each.peak_bytes or 0), each.name, each.sha256))
