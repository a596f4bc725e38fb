"""The op or annotation in which a late host differs from its peers."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from xfleet.fleet._lateness import Late
from xfleet.fleet._statistics import Floats
from xfleet.fleet._step_times import PS_PER_MS, StepTimes
from xfleet.fleet._views import Fleet
from xfleet.measures._classify import family

T = TypeVar("T")

UNEXPLAINED = "(time outside any op or annotation)"
_PEERS = 9
_STEPS = 24
_LEAST_EXPLAINED = 0.2
_NO_TIME = np.zeros(2)  # Exposed, and in all.

# Leaving out the slowest step keeps a one-off, such as a compilation, from taking the blame.
_TIME_IN_LATE_STEPS = """
    WITH late AS (
        SELECT unnest($culprits) AS culprit, unnest($steps) AS step, unnest($counts) AS steps
    ), per_device AS (
        SELECT culprit, host, module, name, bool_or(category = 'annotation') AS is_annotation,
               (sum(exposed_ps) - max(exposed_ps)) / (any_value(steps) - 1) AS exposed,
               (sum(self_ps) - max(self_ps)) / (any_value(steps) - 1) AS self
        FROM step_ops JOIN late USING (step)
        WHERE run = $run AND (role IN ('compute', 'host') OR $waits AND category = 'annotation')
          AND (host = culprit OR list_contains($peers, host))
          AND host IN (SELECT unnest(list_concat($peers, $culprits)))
        GROUP BY culprit, host, device, module, name
    )
    SELECT culprit, host, module, name,
           [max(exposed), max(if(is_annotation, self, exposed))] AS times
    FROM per_device GROUP BY ALL
"""

Key = tuple[str, str]  # A module without its id, and a name.


def without_program_id(module: str | None) -> str:
    return re.sub(r"\(\d+\)$", "", module or "")


def find_causes(fleet: Fleet, times: StepTimes, late: Mapping[str, Late]) -> dict[str, str]:
    causes = _find_causes(fleet, times, late, waits=False)
    if UNEXPLAINED not in causes.values():
        return causes
    # An annotation that is named like a wait, with nothing running meanwhile, is all there is.
    fallback = _find_causes(fleet, times, late, waits=True)
    return {
        host: fallback[host] if cause == UNEXPLAINED else cause for host, cause in causes.items()
    }


def _find_causes(
    fleet: Fleet, times: StepTimes, late: Mapping[str, Late], *, waits: bool
) -> dict[str, str]:
    peers = _evenly([host for host in times.hosts if host not in late], _PEERS)
    steps = {host: _evenly(times.steps[each.steps].tolist(), _STEPS) for host, each in late.items()}
    rows = fleet._rows(
        _TIME_IN_LATE_STEPS,
        run=times.run,
        waits=waits,
        peers=peers,
        culprits=[host for host, numbers in steps.items() for _ in numbers],
        steps=[number for numbers in steps.values() for number in numbers],
        counts=[max(len(numbers), 2) for numbers in steps.values() for _ in numbers],
    )
    time: dict[str, dict[Key, dict[str, Floats]]] = defaultdict(lambda: defaultdict(dict))
    for row in rows:
        by_host = time[row["culprit"]][without_program_id(row["module"]), row["name"]]
        by_host[row["host"]] = by_host.get(row["host"], 0) + np.array(row["times"]) / PS_PER_MS
    return {host: _cause(time[host], host, peers, each) for host, each in late.items()}


def _cause(
    time: Mapping[Key, Mapping[str, Floats]], host: str, peers: Sequence[str], late: Late
) -> str:
    # The family first, in case this host's compiler numbered its ops differently.
    families: dict[Key, dict[str, float]] = defaultdict(dict)
    for (module, name), by_host in sorted(time.items()):
        usual = np.median([by_host.get(peer, _NO_TIME) for peer in peers] or [_NO_TIME], axis=0)
        # A span around the step is more exposed on the late host, but lasts no longer there.
        families[module, family(name)][name] = (by_host.get(host, _NO_TIME) - usual).min()
    excess = max(families.values(), key=lambda members: sum(members.values()), default={})
    if sum(excess.values()) < _LEAST_EXPLAINED * late.cost_ms / late.share:
        return UNEXPLAINED
    return max(excess, key=excess.__getitem__)


def _evenly(items: list[T], most: int) -> list[T]:
    return [items[i] for i in np.linspace(0, len(items) - 1, min(most, len(items))).astype(int)]
