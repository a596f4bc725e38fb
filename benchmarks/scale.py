"""The cases about large fleets, long histories and odd files."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks import fleets, inputs
from benchmarks.inputs import CACHE, MB, ROOT
from benchmarks.measuring import OUTPUT, Measured, best, best_in_turn, job, python, report
from tests.support import odd_files
from tests.support.bundles import commit_one_by_one
from xfleet.fleet import Fleet

_FIRST_RELEASE = "d876a1a"
_SECOND_RELEASE = "6af8c19"
_QUESTIONS = [
    ["explain"],
    ["stragglers"],
    ["diff", "before", "after"],
    ["whatif", "--run=after", "--scale=kernels=0.5"],
    ["trend"],
    ["report"],
]
_XFLEET = "from xfleet.cli._process import main; main()"
# Commits of real profiles are too large to be merged, and these stand for such.
_XFLEET_THAT_NEVER_MERGES = f"from xfleet.store import _tidy; _tidy._SMALL_BYTES = 0; {_XFLEET}"
_XFLEET_WITH_NO_GRAPHS = (
    f"from xfleet.measures import _measure; _measure.step_graphs = lambda *_: (); {_XFLEET}"
)


def _released(commit: str) -> Path:
    def build(target: Path) -> None:
        target.mkdir()
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=target, check=True)
        for step in (["setup.py", "build_ext", "--inplace"], ["-m", "compileall", "."]):
            subprocess.run([sys.executable, *step], cwd=target, check=True, capture_output=True)

    return inputs.cached(f"released-{commit}", build)


def _job_from(source: Path, logs: Path, *flags: str) -> Measured:
    """With one worker, and the xfleet of some checkout."""
    shutil.rmtree(OUTPUT, ignore_errors=True)
    program = f"import sys; sys.path.insert(0, {str(source / 'src')!r}); {_XFLEET}"
    return python("-c", program, "run", logs, "--output", OUTPUT, "--direct_num_workers=1", *flags)


def reading_a_host() -> None:
    """The core-seconds that one more host of a real shape costs, against the second release."""

    def each(source: Path, *flags: str) -> float:
        few, many = (_job_from(source, fleets.two_runs(n), "--no_report", *flags) for n in (5, 25))
        return (many.cpu_seconds - few.cpu_seconds) / 40

    sources = _released(_SECOND_RELEASE), ROOT
    for what, flags in [("with its trace", []), ("with none", ["--trace_format=none"])]:
        rounds = [[each(source, *flags) for source in sources] for _ in range(3)]
        then, now = map(min, zip(*rounds, strict=True))
        report(
            f"{what}: {then:.3f} s then, {now:.3f} s now", 100 * (1 - now / then), "% less", "15"
        )


def small_jobs() -> None:
    """Whole jobs on real profiles, with start-up, against the second release."""
    eight = inputs.jax_hosts(8)
    for what, logs in [("the samples", ROOT / "samples"), ("8 JAX profiles", eight)]:
        sides = (partial(_job_from, source, logs) for source in (_released(_SECOND_RELEASE), ROOT))
        then, now = (side.seconds for side in best_in_turn(*sides, tries=3))
        report(f"{what}: {then:.1f} s then, {now:.1f} s now", then / now, "times", "1")


def replay_share() -> None:
    """What the replay adds to the whole job: its graphs, the gains and the critical path."""
    cases = {
        "the samples": ROOT / "samples",
        "8 JAX profiles": inputs.jax_hosts(8),
        "4 GPU profiles": inputs.folder("gpu-4", [inputs.profile("gpu")] * 4),
        "a PyTorch trace of 200 MB": inputs.kineto_trace(200),
        "two runs of 100 hosts": fleets.two_runs(100),
        "1,000 small profiles": inputs.folder("small-1000", [inputs.small_profile()] * 1000),
    }

    def run(program: str, logs: Path) -> Measured:
        shutil.rmtree(OUTPUT, ignore_errors=True)
        return python("-c", program, "run", logs, "--output", OUTPUT, "--direct_num_workers=1")

    for what, logs in cases.items():
        sides = (partial(run, program, logs) for program in (_XFLEET_WITH_NO_GRAPHS, _XFLEET))
        without, whole = (side.seconds for side in best_in_turn(*sides, tries=3))
        what = f"{what}: {without:.1f} s without, {whole:.1f} s with"
        report(what, 100 * (whole / without - 1), "%", "15")


def node_records() -> None:
    """1,000,000 records, mostly repeats, with start-up, against the first release."""
    for files, records, target in [(2000, 500, ""), (20_000, 50, "2")]:
        logs = inputs.node_files(files, records)
        sides = (partial(_job_from, source, logs) for source in (_released(_FIRST_RELEASE), ROOT))
        then, now = best_in_turn(*sides, tries=4)
        rates = f"{1e6 / then.seconds:,.0f} a second then, {1e6 / now.seconds:,.0f} now"
        report(f"files of {records}: {rates}", then.seconds / now.seconds, "times", target)


def large_fleet() -> None:
    """Two runs of 1,000 hosts of a real shape, against two of 100."""
    jobs, answers = [], []
    for hosts in (100, 1000):
        jobs.append(job(fleets.two_runs(hosts)))
        asking = (
            partial(python, "-m", "xfleet", name, OUTPUT, *rest) for name, *rest in _QUESTIONS
        )
        answers.append(list(map(best, asking)))
    names = ["the whole job", *(name for name, *_ in _QUESTIONS)]
    for name, few, many in zip(names, [jobs[0], *answers[0]], [jobs[1], *answers[1]], strict=True):
        what = f"{name}: {few.seconds:.1f} s, then {many.seconds:.1f} s in {many.megabytes:.0f} MB"
        report(what, many.seconds / few.seconds, "times", "10" if name == names[0] else "3")
    report("core-seconds a host, in all", jobs[1].cpu_seconds / 2000, "")
    report("report.html", (OUTPUT / "report.html").stat().st_size / MB, "MB", "5")


def one_more_file() -> None:
    """A new run of one file in a folder of 250 runs and 2,000 commits, and in an empty one."""
    logs, history = CACHE / "nightly", CACHE / "history"
    for folder in (logs, history):
        shutil.rmtree(folder, ignore_errors=True)
    for index in range(2000):
        _small_profile_at(logs / f"night-{index // 8}/host-{index % 8}.xplane.pb")
    commit_one_by_one(logs, history)
    nights = iter(range(250, 999))

    def add_to(output: Path):
        _small_profile_at(new := logs / f"night-{next(nights)}/host-0.xplane.pb")
        if output == OUTPUT:
            shutil.rmtree(OUTPUT, ignore_errors=True)
        return python("-c", _XFLEET_THAT_NEVER_MERGES, "run", new, "--output", output)

    add_to(history)  # Which also summarises the 250.
    empty, full = best_in_turn(partial(add_to, OUTPUT), partial(add_to, history), tries=3)
    what = f"{empty.seconds:.1f} s, against {full.seconds:.1f} s"
    report(what, full.seconds / empty.seconds, "times", "2")


def _small_profile_at(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(inputs.small_profile(), path)  # A new link would change the ctime of all others.


def odd_profiles() -> None:
    """The whole job on small files that stand for much."""
    for make, size in [
        (odd_files.events_sharing_a_text, 20_000),
        (odd_files.kinds_sharing_a_text, 5000),
        (odd_files.distinct_names, 1_000_000),
        (odd_files.many_planes, 10_000),
    ]:
        name = make.__name__
        path = inputs.cached(f"{name}.xplane.pb", partial(_write, make, size))
        run, megabytes = job(path, statuses=(0, 3)), path.stat().st_size / MB
        status = Fleet(OUTPUT).sql("SELECT status FROM files")[0][0].as_py()
        what = f"{size:,} {name}, {megabytes:.1f} MB: {status} in {run.seconds:.1f} s"
        report(what, run.megabytes, "MB", f"{300 + 2 * megabytes:.0f}")


def names_and_threads() -> None:
    """The whole job on PyTorch traces of one size: with few names and threads, and with many."""

    def trace(name: str, **shape: int) -> Path:
        make = partial(odd_files.pytorch_trace, **shape)
        return inputs.cached(f"{name}.pt.trace.json", partial(_write, make, 200_000))

    traces = trace("few"), trace("names", names=200_000), trace("threads", threads=100_000)
    few, *others = best_in_turn(*(partial(job, each) for each in traces), tries=3)
    megabytes = traces[0].stat().st_size / MB
    cases = [("200,000 op names", "2"), ("100,000 threads", "10")]
    for (what, target), many in zip(cases, others, strict=True):
        times = f"{what} in {megabytes:.0f} MB: {many.seconds:.1f} s, against {few.seconds:.1f} s"
        report(times, many.seconds / few.seconds, "times", target)
        report(f"{what}: peak memory", many.megabytes, "MB", f"{300 + 2 * megabytes:.0f}")


def _write(make, size: int, path: Path) -> None:
    path.write_bytes(make(size))
