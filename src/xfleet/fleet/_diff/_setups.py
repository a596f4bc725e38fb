"""What else differs between two runs: their hosts, devices, programs and memory."""

from collections import Counter
from collections.abc import Iterator

from xfleet.fleet._diff._step_changes import steps_of
from xfleet.fleet._run_data import RunData
from xfleet.words import code, counted, listed, scaled

_SMALLEST_CHANGE_IN_MEMORY = 0.01

_DEVICES = """
    SELECT run, host, kind, peak_bytes
    FROM stored.devices SEMI JOIN counted USING (run, host, device)
"""
# Not by hash, which differs with the ids and the paths in a module.
_PROGRAMS = r"""
    SELECT run, regexp_replace(name, '\(\d+\)$', '') AS program, max(instructions) AS instructions,
           max(peak_bytes) AS peak_bytes
    FROM modules SEMI JOIN (SELECT run, host, module AS name FROM ops) USING (run, host, name)
    GROUP BY ALL ORDER BY instructions DESC, program
"""
_MOST_PROGRAMS = 3


def other_differences(baseline: RunData, run: RunData) -> Iterator[str]:
    def against(new: str, old: str) -> str:
        return f"{new} in {run.name} against {old} in {baseline.name}"

    for one, other in [(baseline, run), (run, baseline)]:
        if own := [code(name) for name in steps_of(one) if name not in steps_of(other)]:
            yield f"Only {one.name} has steps called {listed(own)}."

    old, new = _workers(baseline), _workers(run)
    if old != new:
        yield f"The workers differ: {against(new, old)}."
    elif others := sorted(_hosts(run) - _hosts(baseline)):
        yield f"{run.name} ran on {listed(others)}, and {baseline.name} did not."

    before, after = (
        max((d["peak_bytes"] or 0 for d in r.rows(_DEVICES)), default=0) for r in (baseline, run)
    )
    if _differ(before, after):
        yield f"A device's memory peaks at {against(scaled(after, 'B'), scaled(before, 'B'))}."

    earlier = {row["program"]: row for row in baseline.rows(_PROGRAMS)}
    later = {row["program"]: row for row in run.rows(_PROGRAMS)}
    changed = [name for name in later if name in earlier and later[name] != earlier[name]]
    for name in changed[:_MOST_PROGRAMS]:
        now, then = (
            f"{counted(row['instructions'], 'instruction')} and {scaled(row['peak_bytes'], 'B')}"
            for row in (later[name], earlier[name])
        )
        yield f"The program {code(name)} and its peak memory differ: {against(now, then)}."
    for one, its, theirs in [(baseline, earlier, later), (run, later, earlier)]:
        if theirs and (own := [code(name) for name in its if name not in theirs]):
            yield f"Only {one.name} runs {listed(own)}."


def _hosts(run: RunData) -> set[str]:
    return {str(entry.host) for entry in run.profiles}


def _workers(run: RunData) -> str:
    kinds = Counter(row["kind"] for row in run.rows(_DEVICES))
    devices = listed([f"{count:,} x {kind}" for kind, count in sorted(kinds.items())])
    return counted(len(run.profiles), "host") + f" with {devices}" * bool(devices)


def _differ(before: float, after: float) -> bool:
    return bool(before and after) and abs(after - before) > _SMALLEST_CHANGE_IN_MEMORY * min(
        before, after
    )
