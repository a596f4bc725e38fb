"""The runs of a folder, and which one a user means."""

import difflib
import math
import posixpath

from xfleet import XfleetError
from xfleet.inputs import LATEST, PROFILE
from xfleet.store import Catalog, InputEntry, Views


def is_read_profile(entry: InputEntry) -> bool:
    return entry.kind == PROFILE and entry.status != "rejected"


def profiles_of(catalog: Catalog, run: str) -> list[InputEntry]:
    return list(filter(is_read_profile, catalog.of_run(run, InputEntry)))


def runs_of(views: Views) -> list[str]:
    """The runs that have profiles, oldest first. Those with no wall clock come last."""
    return [run for run, _ in _runs_with_clocks(views)]


def resolve_run(views: Views, wanted: str) -> str:
    """The run of that name, else the only one that starts so, else the one in a folder so called.

    `latest` is the newest in a folder of that name, or if there is none, of all.
    """
    if wanted != LATEST and profiles_of(views.catalog, wanted):
        return wanted
    clocks = dict(_runs_with_clocks(views))
    if wanted == LATEST and clocks:
        if LATEST in (in_folder := _runs_in_folder(views.catalog, LATEST)):
            return LATEST  # Jobs give that name to the newest there.
        runs = in_folder or clocks
        return max(runs, key=lambda run: (clocks[run] if clocks[run] < math.inf else 0, run))
    matches = [run for run in clocks if wanted and run.startswith(wanted)]
    if len(found := matches or [*_runs_in_folder(views.catalog, wanted)]) == 1:
        return found[0]
    if matches:
        raise XfleetError(f"{len(matches):,} runs start with {wanted}: {', '.join(matches[:10])}")
    close = difflib.get_close_matches(wanted, clocks, 10, cutoff=0)
    raise XfleetError(f"there is no run {wanted}; there are: {', '.join(close) or 'none'}")


def _runs_in_folder(catalog: Catalog, name: str) -> set[str]:
    """Those whose profiles are now in a folder of that name."""
    return {
        entry.run
        for entry in filter(is_read_profile, catalog.current(InputEntry).values())
        if posixpath.dirname(entry.key).removesuffix("/plugins/profile").endswith(f"/{name}")
    }


def _runs_with_clocks(views: Views) -> list[tuple[str, float]]:
    rows = views.rows(f"""
        SELECT run, min(wall_clock_ns) AS ns FROM stored.files
        WHERE kind = '{PROFILE}' AND status <> 'rejected' GROUP BY run ORDER BY ns, run
    """)
    return [(row["run"], row["ns"] or math.inf) for row in rows]
