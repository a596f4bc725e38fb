"""Made-up synchronous jobs, small enough to reason about."""

from collections import Counter

import numpy as np

from tests.support.captures import job
from tests.support.commands import put
from tests.support.spaces import MS, event, host, line, plane, space

LONG_KERNEL = f"void at::native::my_kernel<{', '.join(['c10::BFloat16'] * 70)}>(int, float*)"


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
        its = plane("/host:CPU", line(*main), line(*executor, id=2, name="tf_XLA"))
        put(folder / f"host-{index}.xplane.pb", space(its))


def write_steps(folder, steps, clock_s=None, **stats):
    """`steps` has a kind and the milliseconds of each op, or of an annotation if it has a `_`."""
    main, ops, now, numbers = [], [], 0, Counter()
    for kind, parts in steps:
        start = now
        for name, ms in parts.items():
            scope, _, op = name.rpartition("/")
            if "_" in name:
                main.append(event(name, now, int(ms * MS)))
            elif name:
                ops.append(event(op, now, int(ms * MS), hlo_op=op, tf_op=f"jit(f)/{scope}/dot"))
            now += int(ms * MS)
        main.append(event(kind, start, now - start, step_num=numbers[kind]))
        numbers[kind] += 1
    device = plane("/device:GPU:0", line(*ops, name="Stream #1"), stats=stats)
    clock = plane("Task Environment", stats={"profile_start_time": clock_s and clock_s * 10**9})
    put(folder / "h.xplane.pb", space(host(*main), device, clock))


def noisy(parts, steps, seed, kind="train", noise=0.01):
    random = np.random.default_rng(seed)
    return [
        (kind, {name: ms * random.normal(1, noise) for name, ms in parts.items()})
        for _ in range(steps)
    ]


def ingest(folder):
    assert job(folder, folder / "out").status == 0
    return folder / "out"
