"""What each op costs a step of one run, and how far that can be trusted."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xfleet.fleet._statistics import Estimate, robust_mean
from xfleet.fleet._step_times import PS_PER_MS, StepTimes
from xfleet.fleet._views import Fleet

# A host is as slow as its slowest device. A collective takes as long as it does on the device
# that waits least; the rest is waiting.
_PER_STEP = r"""
    WITH chosen AS (
        SELECT host, device, step, name, category, role, exposed_ps, self_ps,
               regexp_replace(coalesce(module, ''), '\(\d+\)$', '') AS module
        FROM step_ops
        WHERE run = $run AND role <> 'wait' AND step IN (SELECT unnest($steps))
          AND (role = 'collective' OR host IN (SELECT unnest($hosts)))
    ), per_device AS (
        SELECT module, name, any_value(category) AS category, any_value(role) AS role, host, step,
               sum(exposed_ps) AS time
        FROM chosen GROUP BY module, name, host, device, step
    ), per_host AS (
        SELECT module, name, any_value(category) AS category, any_value(role) AS role, host, step,
               if(any_value(role) = 'collective', min(time), max(time))::DOUBLE AS time
        FROM per_device GROUP BY module, name, host, step
    ), by_step AS (
        SELECT module, name, any_value(category) AS category, any_value(role) AS role, step,
               if(any_value(role) = 'collective', min(time), sum(time)) AS time
        FROM per_host GROUP BY module, name, step
    ), by_host AS (
        SELECT module, name, coalesce(stddev_samp(time) / sqrt(count(*)), 0) AS host_error
        FROM (SELECT module, name, median(time) * count(*) / len($steps) AS time
              FROM per_host WHERE role <> 'collective' GROUP BY module, name, host)
        GROUP BY ALL
    ), overlap AS (
        SELECT module, name, sum(self_ps - exposed_ps)::DOUBLE AS hidden FROM chosen GROUP BY ALL
    )
    SELECT module, name, min(category) AS category, min(role) AS role,
           list(step) AS steps, list(time) AS times, coalesce(max(host_error), 0) AS host_error,
           max(hidden) AS hidden
    FROM by_step JOIN overlap USING (module, name) LEFT JOIN by_host USING (module, name)
    GROUP BY module, name
"""


class OpTime(NamedTuple):
    module: str
    name: str
    category: str
    role: str
    time: Estimate  # Milliseconds a step.
    hidden_ms: float  # Its time besides, while ops were running.


def load_op_times(
    fleet: Fleet, times: StepTimes, hosts: Sequence[str], *, same_hosts: bool
) -> list[OpTime]:
    """As a mean over `hosts`. How they differ is noise, unless the other run has the same ones."""
    wanted = set(hosts)
    present = np.isfinite(times.duration[[host in wanted for host in times.hosts]]).sum(axis=0)
    steps, present = times.steps[present > 0], present[present > 0]
    found = []
    for row in fleet._rows(_PER_STEP, run=times.run, hosts=hosts, steps=steps.tolist()):
        series = np.zeros(len(steps))
        series[np.searchsorted(steps, row["steps"])] = row["times"]
        time = robust_mean(series / PS_PER_MS / (1 if row["role"] == "collective" else present))
        error = math.hypot(time.error, 0 if same_hosts else row["host_error"] / PS_PER_MS)
        identity = row["module"], row["name"], row["category"], row["role"]
        hidden_ms = row["hidden"] / PS_PER_MS / present.sum()
        found.append(OpTime(*identity, time._replace(error=error), hidden_ms))
    return found
