"""Adds up each kind of step in all the ways that the answers need."""

from typing import NamedTuple

from xfleet.fleet._holdups import examine
from xfleet.fleet._kinds import StepKind, kinds_of
from xfleet.fleet._op_sums._by_step import ByStep, Series
from xfleet.fleet._op_sums._grids import Grids
from xfleet.fleet._op_sums._totals import Total, Totals
from xfleet.fleet._run_data import RunData
from xfleet.lockstep import Kind
from xfleet.measures import WHOLE_CAPTURE


class OpSums(NamedTuple):
    totals: list[Total]
    threads: float
    """How many ops run side by side on a CPU, while any does."""
    pace_setters: dict[str, tuple[str, ...]]
    """For the `typical` and the `overall` step: the hosts that the others wait for."""
    series: dict[tuple[str, ...], Series]
    """As a mean over those, since one over all the hosts would hide them. With none, over all."""


def sum_ops(run: RunData) -> dict[str, OpSums]:
    """By kind of step. Call it through `run.once`."""
    grids, kinds = Grids(run), kinds_of(run)
    totals = {kind.name: Totals(grids.ops, grids.counted[kind.name]) for kind in kinds}
    setters = {kind.name: _pace_setters(run, kind) for kind in kinds}
    by_step = {
        name: {
            hosts: ByStep(grids.ops, grids.counted[name], hosts or grids.counted[name])
            for hosts in set(its.values())
        }
        for name, its in setters.items()
    }
    for host in grids:
        totals[host.kind].add(host)
        for each in by_step[host.kind].values():
            each.add(host)
    return {
        name: OpSums(
            sorted(its, key=lambda total: (total.module is None, total.module, total.name)),
            its.threads,
            setters[name],
            {hosts: each.series() for hosts, each in by_step[name].items()},
        )
        for name, its in totals.items()
    }


def _pace_setters(run: RunData, kind: StepKind) -> dict[str, tuple[str, ...]]:
    if kind.name == WHOLE_CAPTURE:  # Which `diff` does not compare.
        return {}
    examination = run.once(examine) if kind.is_main else None
    verdicts = [v for v in (examination.verdicts if examination else ()) if v.names_stragglers]
    return {
        measure: tuple(dict.fromkeys(h for v in verdicts if v.kind not in others for h in v.hosts))
        for measure, others in [("typical", (Kind.LINK, Kind.STALLS)), ("overall", (Kind.LINK,))]
    }
