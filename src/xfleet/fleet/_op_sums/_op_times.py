"""What each op costs a step of one run, and how far that can be trusted."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from xfleet.fleet._op_sums._by_step import Series
from xfleet.fleet._op_sums._sums import sum_ops
from xfleet.fleet._run_data import RunData
from xfleet.fleet._statistics import ENOUGH_TO_TRIM, Mean, means_of
from xfleet.measures import Role, without_program_id
from xfleet.store import Views
from xfleet.tables import BYTES, FLOAT, TEXT, TEXTS, Column, Columns, Table

_TRIM = 0.2
_ORIGINS = """
    SELECT run, module, name, min(scope) AS scope, min(source) AS source FROM ops GROUP BY ALL
"""
_STORED = """
    SELECT pace_setters, threads, ops FROM stored.op_times
    WHERE run = $run AND step_name = $kind AND measure = $measure
"""

_Origins = dict[tuple[str | None, str], tuple[str | None, ...]]


class OpTime(NamedTuple):
    module: str
    name: str
    category: str
    role: str
    scope: str | None
    source: str | None
    time: Mean  # Milliseconds a step.
    hidden_ms: float  # Its time besides, while ops were running.


class OpTimes(NamedTuple):
    """Those of one kind of step, as they are stored."""

    pace_setters: list[str]
    """The hosts that they are from, if not from all."""
    threads: float
    ops: list[tuple[OpTime, float]]
    """Each with the error that comes from how the hosts differ."""

    def comparable(self, *, same_hosts: bool, threads: float) -> list[OpTime]:
        """How the hosts differ is noise, unless the other run has the same ones.

        On a CPU, each of many `threads` has an op's time, so they share it.
        """
        found = []
        for op, host_error in self.ops:
            time = op.time.with_error(0 if same_hosts else host_error)
            found.append(op._replace(time=time.over(threads) if op.role == Role.COMPUTE else time))
        return found


def load_op_times(views: Views, run: str, kind: str, measure: str) -> OpTimes:
    """It has no ops if the stage by run has failed on this run."""
    for row in views.rows(_STORED, run=run, kind=kind, measure=measure):
        ops = msgspec.msgpack.decode(row["ops"], type=list[tuple[OpTime, float]])
        return OpTimes(row["pace_setters"], row["threads"], ops)
    return OpTimes([], 1, [])


def _op_times(run: RunData) -> Iterator[Columns]:
    origins = _origins_in(run)
    for kind, sums in run.once(sum_ops).items():
        for measure, hosts in sums.pace_setters.items():
            ops = _summarized(sums.series[hosts], origins, is_typical=measure == "typical")
            yield {
                "step_name": [kind],
                "measure": [measure],
                "pace_setters": [hosts],
                "threads": [sums.threads],
                "ops": [msgspec.msgpack.encode(ops)],
            }


def _origins_in(run: RunData) -> _Origins:
    found = defaultdict(list)
    for row in run.table(_ORIGINS).to_pylist():
        found[without_program_id(row["module"]), row["name"]].append((row["scope"], row["source"]))
    return {
        op: tuple(min(filter(None, texts), default=None) for texts in zip(*its, strict=True))
        for op, its in found.items()
    }


def _summarized(series: Series, origins: _Origins, is_typical: bool) -> list[tuple[OpTime, float]]:
    means = means_of(series.by_step, _TRIM if is_typical else 0)
    if is_typical and series.by_step.shape[1] < ENOUGH_TO_TRIM:
        medians = np.median(series.by_step, axis=1).tolist()
        means = [mean._replace(value=value) for mean, value in zip(means, medians, strict=True)]
    rows = zip(series.ops, means, series.hidden.tolist(), series.host_error.tolist(), strict=True)
    found = []
    for (module, name, category, role), mean, hidden, error in sorted(rows):
        scope, source = origins.get((module, name), (None, None))
        found.append(
            (OpTime(module or "", name, category, role, scope, source, mean, hidden), error)
        )
    return found


OP_TIMES = Table(
    name="op_times",
    version=1,
    row="The ops of one kind of step, for `diff`",
    columns=[
        Column("step_name", TEXT, "The kind"),
        Column("measure", TEXT, "`typical` or `overall`"),
        Column("pace_setters", TEXTS, "The hosts that the times are from, if not from all"),
        Column("threads", FLOAT, "How many ops run side by side on a CPU, while any does"),
        Column("ops", BYTES, "`OpTimes.ops`, as MessagePack"),
    ],
    build=_op_times,
    view=None,
)
