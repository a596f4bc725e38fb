"""Made-up synchronous jobs, small enough to reason about."""

import numpy as np

from tests.support.commands import put, xfleet
from tests.support.spaces import MS, event, line, plane, space


def write_run(folder, ops, hosts=4, steps=12, late=None, noise=0.01, seed=0):
    """`ops` and `late` (on host-0 alone) map a name to milliseconds.

    The host thread wraps each step in an annotation that only waits for the ops.
    """
    random = np.random.default_rng(seed)
    threads = [([], []) for _ in range(hosts)]
    now = 0
    for number in range(steps):
        arrivals = []
        for index, (_, executor) in enumerate(threads):
            at = now
            for name, ms in (ops | (late or {}) if index == 0 else ops).items():
                duration = int(ms * MS * random.normal(1, noise))
                executor.append(event(name, at, duration, hlo_op=name, hlo_module="jit_step"))
                at += duration
            arrivals.append(at)
        end = max(arrivals) + MS
        for (main, executor), at in zip(threads, arrivals, strict=True):
            executor.append(event("all-reduce.1", at, end - at, hlo_op="all-reduce.1"))
            main += [
                event("train", now, end - now, step_num=number),
                event("apply", now, end - now),
            ]
        now = end
    for index, (main, executor) in enumerate(threads):
        host = plane("/host:CPU", line(*main), line(*executor, id=2, name="tf_XLA"))
        put(folder / f"host-{index}.xplane.pb", space(host))


def ingest(folder):
    assert xfleet("run", folder, "--output", folder / "out").status == 0
    return folder / "out"
