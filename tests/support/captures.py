"""Captures of made-up synchronous jobs, with clocks, as the bytes of each host's file."""

import numpy as np

from tests.support.commands import put, query, xfleet
from tests.support.formats import kineto, span
from tests.support.spaces import US, event, line, plane, space

NOON = 1_767_614_400  # Of 2026-01-05.
DAY = 86_400
_BASE = 224 * 7_889_238  # As Kineto rounds it.
OPS = {"aten::mm": 4000, "aten::gelu": 2000}


def _timeline(hosts, ops, late, steps, seed):
    """For each step and host: its start, its ops, and its all-reduce. In microseconds."""
    random, now = np.random.default_rng(seed), 100
    for _ in range(steps):
        work = []
        for index in range(hosts):
            at, own = now + 5000 * (index == late), []
            for name, us in ops.items():
                own.append((name, at, int(us * random.normal(1, 0.01))))
                at += own[-1][2]
            work.append((own, at))
        end = max(at for _, at in work) + 500
        yield now, end, work
        now = end


def jax_capture(began, hosts=4, late=None, ops=None, steps=8, seed=0):
    ops = ops or {"dot.1": 4000, "fusion.2": 2000}
    timeline = list(_timeline(hosts, ops, late, steps, seed))
    files = []
    for index in range(hosts):
        main, executor = [], []
        for number, (start, end, work) in enumerate(timeline):
            own, arrival = work[index]
            main.append(event("train", start * US, (end - start) * US, step_num=number))
            main.append(event("load_batch", start * US, (own[0][1] - start) * US))
            for name, at, us in [*own, ("all-reduce.1", arrival, end - arrival)]:
                executor.append(event(name, at * US, us * US, hlo_op=name, hlo_module="jit_step"))
        start_ns = int(began * 10**9)
        clock = {"profile_start_time": start_ns, "profile_stop_time": start_ns + end * 1000}
        cpu = plane("/host:CPU", line(*main), line(*executor, id=2, name="tf_XLA"))
        files.append(space(cpu, plane("Task Environment", stats=clock)))
    return files


def pytorch_capture(began, hosts=4, late=None, ops=OPS, steps=8, seed=0, ranked=True, pid=500):
    zero, timeline = int((began - _BASE) * 10**6), list(_timeline(hosts, ops, late, steps, seed))
    files = []
    for rank in range(hosts):
        events, cpu = [], {"pid": pid + rank}
        for number, (start, end, work) in enumerate(timeline):
            own, arrival = work[rank]
            step = span("user_annotation", f"ProfilerStep#{number}", zero + start, end - start)
            loading = span("user_annotation", "load_batch", zero + start, own[0][1] - start)
            events += [step | cpu, loading | cpu]
            for name, at, us in [*own, ("ncclDevKernel_AllReduce", arrival, end - arrival)]:
                link = {"correlation": len(events)}
                events += [
                    span("cpu_op", name, zero + at, 3, **cpu),
                    span("cuda_runtime", "cudaLaunchKernel", zero + at + 1, 1, **cpu, **link),
                    span("kernel", name.removeprefix("aten::"), zero + at, us, pid=0, **link),
                ]
        events.append({"name": "Record Window End", "ph": "i", "pid": "", "ts": zero + end})
        about = {"rank": rank if ranked else None, "baseTimeNanoseconds": _BASE * 10**9}
        files.append(kineto(*events, **about))
    return files


def save(folder, files, name):
    """`name` has a `{}` for the number of each."""
    return [put(folder / name.format(index), data) for index, data in enumerate(files)]


def job(logs, output, *flags):
    """With one worker, which for such small files is less work than two."""
    return xfleet("run", logs, "--output", output, "--direct_num_workers=1", *flags)


def read(logs, output, *flags):
    ran = job(logs, output, "--no_report", *flags)
    assert (ran.status, ran.err) == (0, ""), ran.out
    return ran


def verdicts(output):
    """The number of hosts of each run, and those that hold it up."""
    rows = query(
        output,
        """SELECT run, runs.hosts, list(findings.hosts[1]) FILTER (kind ^@ 'slow_')
           FROM runs LEFT JOIN findings USING (run) GROUP BY ALL""",
    )
    return {run: (hosts, *(slow or ())) for run, hosts, slow in rows}


def commits_of_runs(output):
    return dict(query(output, "SELECT run, tags['commit'] FROM runs"))
