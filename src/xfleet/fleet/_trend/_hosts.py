"""The hosts that are slow in run after run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from xfleet.fleet._names import profiles_of
from xfleet.fleet._stragglers import stragglers_of
from xfleet.store import Views
from xfleet.words import listed


def habitual_stragglers(views: Views, job: str, runs: Sequence[str]) -> Iterator[str]:
    """Those that hold up half of the runs that they were in, since they first held one up."""
    held_up: dict[str, list[str]] = defaultdict(list)
    for row in stragglers_of(views, runs).rows if runs[1:] else ():
        # A long stage is a fault of the job, and not of its hosts.
        if row.kind != "slow_group" and row.run not in held_up[row.host]:
            held_up[row.host].append(row.run)
    for host, its in sorted(held_up.items(), key=lambda item: -len(item[1])):
        since = (profiles_of(views.catalog, run) for run in runs[runs.index(its[0]) :])
        took_part = sum(any(entry.host == host for entry in profiles) for profiles in since)
        if len(its) > 1 and 2 * len(its) >= took_part:
            yield (
                f"{host} is slow in run after run of {job}: in {len(its):,} of its last "
                f"{took_part:,} ({listed(its)})."
            )
