"""How often `diff` and `trend` are right, on seeded series. docs/diff.md has the results.

python -m benchmarks.gate
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from xfleet.analysis import Measure, StepSeries
from xfleet.analysis._change_points import Change, find_changes
from xfleet.analysis._step_changes import judge_change
from xfleet.thresholds import DEFAULT_TOLERANCE

NOISES: dict[str, Callable[[np.random.Generator, int], Any]] = {
    "normal": lambda random, size: random.normal(1, 0.03, size),
    "skewed": lambda random, size: 1 + random.exponential(0.03, size),
    "hiccups": lambda random, size: random.normal(1, 0.03, size) + (random.random(size) < 0.05) / 4,
}


def _series(periods: np.ndarray) -> StepSeries:
    return StepSeries(
        run="run",
        name="train",
        step_ms=float(np.median(periods)),
        overall_ms=float(periods.mean()),
        steps=np.arange(len(periods)),
        periods=periods,
        is_stall=np.zeros(len(periods), bool),
    )


def verdicts(
    noise: str, steps: int, percent: float, seeds: int, measure: Measure = "typical"
) -> Counter[str]:
    """On pairs of runs, of which the second is so much slower."""
    random, found = np.random.default_rng(steps), Counter[str]()
    for _ in range(seeds):
        before, after = (_series(ms * NOISES[noise](random, steps)) for ms in (100, 100 + percent))
        found[judge_change(before, after, measure, DEFAULT_TOLERANCE).change.verdict] += 1
    return found


def changes(seed: int, levels: np.ndarray, noise: float = 0.01) -> list[Change]:
    """In a history whose runs take those times, but for their noise."""
    times = levels * np.random.default_rng(seed).normal(1, noise, len(levels))
    return find_changes(np.log(times)).changes


def dated(seeds: int, runs: int = 30) -> int:
    """How many jumps of 5%, with two runs or more on each side, are found alone and dated."""
    starts = np.random.default_rng(0).integers(2, runs - 1, seeds).tolist()
    found = (changes(seed, 1 + 0.05 * (np.arange(runs) >= at)) for seed, at in enumerate(starts))
    return sum(
        [(change.at, change.is_drift) for change in some] == [(at, False)]
        for some, at in zip(found, starts, strict=True)
    )


def main(seeds: int = 4000) -> None:
    print("Percent of pairs called different with no change, slower at +10%, and the same at +5%")
    for steps in (2, 3, 5, 10, 30, 100):
        cells = []
        for noise in NOISES:
            none, tenth, tolerated = (verdicts(noise, steps, p, seeds) for p in (0, 10, 5))
            counts = none["slower"] + none["faster"], tenth["slower"], tolerated["same"]
            cells.append(f"{noise}: " + " ".join(f"{100 * n / seeds:5.1f}" for n in counts))
        print(f"  {steps:3} steps", *cells, sep="   ", flush=True)
    print(f"Jumps of 5% in 30 runs that are dated: {dated(1000) / 10}%")
    print("Percent of flat histories with a change")
    for runs in (3, 4, 5, 7, 10, 15, 30, 100):
        rates = (
            f"{noise:.0%}: {sum(bool(changes(s, np.ones(runs), noise)) for s in range(1000)) / 10}"
            for noise in (0.01, 0.03, 0.05)
        )
        print(f"  {runs:3} runs", *rates, sep="   ", flush=True)


if __name__ == "__main__":
    main()
