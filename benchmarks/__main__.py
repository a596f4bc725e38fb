"""Runs the cases that are named, or all of them."""

import os
import sys
from functools import partial

from benchmarks import clicks, graphs, inputs, peers, profiling, scale, watching
from benchmarks.inputs import CACHE, MB
from benchmarks.measuring import OUTPUT, Measured, best, best_in_turn, in_process, job, report
from xfleet.fleet import Fleet

ONE_WORKER = "--direct_num_workers=1"


def one_profile() -> None:
    """One profile to .json.gz, in process, against both peers."""
    for shape in inputs.SHAPES:
        _one_profile(shape)


def _one_profile(shape: str) -> None:
    logdir = inputs.folder(f"one-{shape}", [inputs.profile(shape)])
    (profile,) = logdir.rglob("*.xplane.pb")
    ours, rust, xprof = (CACHE / name for name in ("ours.json.gz", "rust.json.gz", "xprof.json"))
    convert = ["-m", "benchmarks.convert", "xfleet", profile, ours]
    one_core = best(lambda: in_process(*convert, 1), 5)
    xfleet = best(lambda: in_process(*convert, os.cpu_count()), 5)
    events = peers.events_of(ours)
    print(f" {shape}: {profile.stat().st_size / MB:.0f} MB, {events.total():,} events")
    report("xfleet on one core", profile.stat().st_size / MB / one_core.seconds, "MB/s", "40")
    report(f"xfleet, in {xfleet.megabytes:,.0f} MB", xfleet.seconds, "s")

    can_read = peers.xprof_rs(logdir, rust) is not None
    for name, peer, trace, target in [
        ("xprof-rs", can_read and best(lambda: peers.xprof_rs(logdir, rust)), rust, "3"),
        ("XProf", in_process("-m", "benchmarks.convert", "xprof", profile, xprof), xprof, "30"),
    ]:
        if not peer:
            print(f"  {name} cannot read it")
            continue
        what = f"against {name}: {peer.seconds:.2f} s, in {peer.megabytes:,.0f} MB"
        report(what, peer.seconds / xfleet.seconds, "times", target)
        theirs = peers.events_of(trace)
        common = (events & theirs).total()
        report(f"  our events among its {theirs.total():,}", 100 * common / events.total(), "%")
        if common < 0.99 * min(events.total(), theirs.total()):
            sys.exit("the traces do not hold the same events")


def whole_job() -> None:
    """The default job on 8 and on 32 profiles, against xprof-rs serving their traces."""
    for hosts, target in [(8, "2.2"), (32, "3.5")]:
        logdir = inputs.jax_hosts(hosts)
        serving = partial(peers.xprof_rs, logdir, CACHE / "rust.json.gz")
        ours, peer = best_in_turn(partial(job, logdir), serving, tries=3)
        what = f"{hosts}: xfleet {ours.seconds:.2f} s, xprof-rs {peer.seconds:.2f} s"
        report(what, peer.seconds / ours.seconds, "times", target)
    report("of which starting up", best(lambda: job(inputs.small_profile())).seconds, "s")


def two_workers() -> None:
    """Two workers against one, on 32 files of one size and of uneven sizes."""
    sizes = [420, 170, 170, 170, 85, 85, 85, 85] + [None] * 24
    uneven = inputs.folder("uneven-hosts", map(inputs.jax_host, range(len(sizes)), sizes))
    for files, logdir in {"of one size": inputs.jax_hosts(32), "uneven": uneven}.items():
        sides = (
            partial(job, logdir, f"--direct_num_workers={n}", "--max_events=0") for n in (1, 2)
        )
        one, two = best_in_turn(*sides, tries=3)
        what = f"{files}: one {one.seconds:.1f} s, two {two.seconds:.1f} s"
        report(what, one.seconds / two.seconds, "times", "1.6")
        report("one worker keeps busy", one.cpu_seconds / one.seconds, "cores")
        report("two keep busy", two.cpu_seconds / two.seconds, "cores")
        report("core-seconds of two, against one", two.cpu_seconds / one.cpu_seconds, "times")
        terabytes = sum(path.stat().st_size for path in logdir.rglob("*.xplane.pb")) / 1e12
        report("a terabyte, with no trimming", one.cpu_seconds / 3600 / terabytes, "core-hours")


def _seconds_an_event(run: Measured, start_up: float) -> tuple[float, int]:
    """Of the job that has just run, and how many events it had."""
    events = Fleet(OUTPUT).sql("SELECT sum(events)::BIGINT FROM files")[0][0].as_py()
    return (run.seconds - start_up) / events, events


def large_files() -> None:
    """Time an event and peak memory of the whole job, with one worker and no trimming."""
    start_up = best(lambda: job(inputs.small_profile(), ONE_WORKER)).seconds
    cases = [(shape, size) for shape in inputs.SHAPES for size in (None, 420)]
    cases.insert(2, ("jax", 2200))
    for shape, size in cases:
        profile = inputs.profile(shape, size)
        megabytes = profile.stat().st_size / MB
        # Ten copies of the small one, or start-up would drown it.
        copies = [profile] * (1 if size else 10)
        run = job(inputs.folder(f"large-{shape}-{size}", copies), ONE_WORKER, "--max_events=0")
        each, _ = _seconds_an_event(run, start_up)
        if size is None:
            small = each
        what = f"{shape}, {megabytes:,.0f} MB"
        report(f"{what}: {each * 1e9:.0f} ns an event", each / small, "times", "1.3")
        report(f"{what}: peak memory", run.megabytes, "MB", f"{300 + 2 * megabytes:,.0f}")


def many_files() -> None:
    """10,000 small profiles against 1,000."""
    few, many = (
        job(inputs.folder(f"small-{n}", [inputs.small_profile()] * n)) for n in (1000, 10_000)
    )
    what = f"time: {few.seconds:.1f} s, then {many.seconds:.1f} s"
    report(what, many.seconds / few.seconds, "times", "11")
    what = f"largest process: {few.megabytes:.0f} MB, then {many.megabytes:.0f} MB"
    report(what, many.megabytes / few.megabytes, "times")
    shards = max(len(list(table.iterdir())) for table in (OUTPUT / "tables").iterdir())
    report("most files in a table", shards, "")


def shared_modules() -> None:
    """1,000 hosts with one large module, against 1,000 without."""
    profile = inputs.large_module_profile()
    plain = job(inputs.folder("small-1000", [inputs.small_profile()] * 1000), ONE_WORKER)
    heavy = job(inputs.folder("modules-1000", [profile] * 1000), ONE_WORKER)
    script = f"""if True:
        import time
        from xfleet import hlo, xspace
        profile = xspace.decode_profile(open({str(profile)!r}, "rb").read())
        began = time.perf_counter()
        hlo.HloProtoMap().add_profile(profile)
        print(time.perf_counter() - began)
    """
    report(
        f"analysing its {profile.stat().st_size / MB:.1f} MB once",
        in_process("-c", script).seconds * 1000,
        "ms",
    )
    report("what it adds to each host: reading and hashing", heavy.seconds - plain.seconds, "ms")
    report("what it adds to peak memory", heavy.megabytes - plain.megabytes, "MB")


def pytorch_trace() -> None:
    """The whole job on a 200 MB Kineto trace with shapes and stacks, against HTA's breakdown."""
    trace = inputs.kineto_trace(200)
    ours, theirs = best_in_turn(lambda: job(trace), lambda: peers.hta(trace), tries=2)
    what = f"xfleet {ours.seconds:.1f} s, HTA {theirs.seconds:.1f} s"
    report(what, theirs.seconds / ours.seconds, "times", "5")
    what = f"xfleet {ours.megabytes:.0f} MB, HTA {theirs.megabytes:.0f} MB"
    report(what, theirs.megabytes / ours.megabytes, "times", "3")


def nsight_export() -> None:
    """The whole job on Nsight exports of 100 MB and 1 GB, with one worker and no trimming."""
    start_up = best(lambda: job(inputs.small_profile(), ONE_WORKER)).seconds
    for processes, has_ranges in [(1, True), (8, True), (1, False), (8, False)]:
        for size in (100, 1000):
            export = inputs.nsight_export(size, processes, has_ranges)
            megabytes, run = export.stat().st_size / MB, job(export, ONE_WORKER, "--max_events=0")
            each, events = _seconds_an_event(run, start_up)
            if size == 100:
                small = each
            what = f"{processes} x {'NVTX' if has_ranges else 'bare'}, {megabytes:,.0f} MB"
            timing = f"{run.seconds:.1f} s, {events / 1e6:.1f} million events"
            report(f"{what}: {timing}, {each * 1e9:.0f} ns each", each / small, "times", "1.3")
            report(f"{what}: peak memory", run.megabytes, "MB", f"{300 + 2 * megabytes:,.0f}")


CASES = [
    one_profile,
    whole_job,
    two_workers,
    large_files,
    many_files,
    scale.small_jobs,
    scale.replay_share,
    scale.node_records,
    shared_modules,
    pytorch_trace,
    nsight_export,
    scale.reading_a_host,
    scale.large_fleet,
    scale.one_more_file,
    scale.odd_profiles,
    scale.names_and_threads,
    profiling.where_time_goes,
    clicks.clicks,
    watching.watch,
    watching.watch_among_other_files,
    graphs.large_graphs,
    graphs.predictions,
]

if __name__ == "__main__":
    by_name = {case.__name__: case for case in CASES}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"no such case: {', '.join(unknown)}; there are: {', '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        print(f"{name}: {by_name[name].__doc__}", flush=True)
        by_name[name]()
