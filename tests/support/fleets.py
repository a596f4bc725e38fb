"""Made-up synchronous jobs of any size."""

from pathlib import Path

import numpy as np

from tests.support.spaces import MS, event, line, plane, space


def work_times(
    seed: int, hosts: int, steps: int, slow: int | None = None, host_spread: float = 0.01
) -> np.ndarray:
    """Milliseconds of work for each host in each step. The host `slow` takes 10% longer.

    Hosts differ by `host_spread`, steps by 3%, and one step in a hundred has a hiccup.
    """
    random = np.random.default_rng(seed)
    times = 100 * random.normal(1, host_spread, (hosts, 1)) * random.normal(1, 0.03, (hosts, steps))
    times += (random.random(times.shape) < 0.01) * random.exponential(20, times.shape)
    if slow is not None:
        times[slow] *= 1.1
    return times


def write_run(folder: Path, work_ms: np.ndarray, ops: int = 20) -> None:
    """A profile for each host, which computes and then waits for the slowest in an all-reduce."""
    folder.mkdir(parents=True)
    ends = np.cumsum((work_ms.max(axis=0) + 5) * MS).astype(int).tolist()
    weights = np.arange(1, ops + 1) / sum(range(ops + 1))
    for host, row in enumerate(work_ms):
        steps, executed = [], []
        for number, (work, start, end) in enumerate(zip(row, [0, *ends], ends, strict=False)):
            steps.append(event(str(number), start, end - start, step_num=number))
            for index, duration in enumerate((weights * work * MS).astype(int).tolist()):
                executed.append(event(f"fusion.{index}", start, duration))
                start += duration
            executed.append(event("all-reduce.1", start, end - start))
        names = {name: {"hlo_module": "jit_step"} for name, *_ in executed}
        lines = line(*steps, name="Steps"), line(*executed, id=2, name="XLA Ops")
        device = plane("/device:TPU:0", *lines, constants=names)
        clock = plane("Task Environment", stats={"profile_start_time": 1_700_000_000 * 10**9})
        (folder / f"host-{host:04}.xplane.pb").write_bytes(space(device, clock))
