"""The first lines of an estimate: its totals, and how far they can be trusted."""

from collections.abc import Iterator

from xfleet.cost._estimate import Estimate
from xfleet.cost._measured import Comparison
from xfleet.cost._task import shape_text
from xfleet.words import counted, listed, scaled


def headline(estimate: Estimate, comparison: Comparison | None) -> Iterator[str]:
    flops, moved = scaled(estimate.total_flops, "FLOP"), scaled(estimate.total_bytes, "B")
    totals = f"{_us(estimate.total_ns)}, {flops}, {moved} read and written"
    if estimate.is_lower_bound:
        yield f"Total: at least {totals}. That is a lower bound, and may be far too low."
    else:
        yield f"Total: {totals}."
    if comparison and (ratio := comparison.ratio) is not None:
        bound = "at least " if comparison.is_lower_bound else ""
        yield (
            f"Overall ratio to the profile: {bound}{ratio:.3g}. The ops that match, "
            f"{comparison.matched_share:.1%} of its op time, take {_us(comparison.measured_ns)} "
            f"a step, for an estimate of {bound}{_us(comparison.estimated_ns)}."
        )
    yield from _doubts(estimate)
    if estimate.has_branches:
        yield "It has branches, and which of them run is not known: a run may cost less or more."


def _us(ns: float) -> str:
    return f"{ns / 1000:,.3f} us"


def _doubts(estimate: Estimate) -> Iterator[str]:
    """With no share of the time: one worked out from such nodes would be as wrong as they are."""
    inputs = [f"{name} is {shape_text(shape)}" for name, shape in estimate.unsized_inputs.items()]
    remedy = f" Give --batch_size or --input_shape: {listed(inputs)}." if inputs else ""
    turns = counted(estimate.options.trip_count, "turn")
    for doubt, treatment in {
        "shape": f"An unknown size counts as 1.{remedy}",
        "op": "With no formula, only their bytes count.",
        "trip count": f"Their loops count as {turns}, which --trip_count sets.",
    }.items():
        if resting := [node.op for node in estimate.nodes if node.doubt == doubt]:
            nodes = f"{counted(len(resting), 'node')} ({listed(sorted(set(resting)))})"
            yield f"Resting on an unknown {doubt}: {nodes}. {treatment}"
