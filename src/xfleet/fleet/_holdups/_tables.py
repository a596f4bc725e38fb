"""What `stragglers` prints, worked out once for each run."""

from collections.abc import Iterator

from xfleet.fleet._caveats import caveats
from xfleet.fleet._holdups._conclusions import all_clear, doubts_of
from xfleet.fleet._holdups._examination import examine
from xfleet.fleet._kinds import main_kind_of
from xfleet.fleet._run_data import RunData
from xfleet.tables import BOOLEAN, FLOAT, INTEGER, TEXT, Column, Columns, Table

UNEXPLAINED = "(time outside any op or annotation)"
_MOST_SENTENCES = 5


def _stragglers(run: RunData) -> Iterator[Columns]:
    if (examination := run.once(examine)) is None:
        return
    kind = examination.kind
    for rank, verdict in enumerate(examination.verdicts):
        same = {
            "rank": rank,
            "share_of_steps": round(verdict.share_of_steps, 3),
            "cost_ms": round(verdict.cost_ms, 3),
            "share": verdict.cost_ms / kind.overall_ms,
            "step_ms": round(kind.step_ms, 3),
            "cause": verdict.cause or UNEXPLAINED,
            "device": verdict.device,
            "kind": verdict.kind.value,
            "confidence": "firm" if verdict.is_firm else "tentative",
        }
        hosts = verdict.hosts if verdict.names_stragglers else []
        yield {"culprit": hosts, **{name: [value] * len(hosts) for name, value in same.items()}}


STRAGGLERS = Table(
    name="stragglers",
    version=1,
    row="A host that holds the others up",
    columns=[
        Column("rank", INTEGER, "From 0, the costliest first. The members of a group share one."),
        Column("culprit", TEXT, "The host"),
        Column("share_of_steps", FLOAT, "In which it is late"),
        Column("cost_ms", FLOAT, "A step, on average"),
        Column("share", FLOAT, "That as a share of the overall step"),
        Column("step_ms", FLOAT, "The typical step"),
        Column("cause", TEXT, "An op or an annotation"),
        Column("device", TEXT, "If it is about one"),
        Column("kind", TEXT, "Of its finding"),
        Column("confidence", TEXT, "`firm` or `tentative`"),
    ],
    build=_stragglers,
    view=None,
)


def _verdicts(run: RunData) -> Iterator[Columns]:
    examination, kind = run.once(examine), main_kind_of(run)
    # Those that name somebody come first.
    verdicts = sorted(examination.verdicts if examination else [], key=lambda v: not v.hosts)
    alarms = [verdict.text for verdict in verdicts[:_MOST_SENTENCES]]
    if len(verdicts) > _MOST_SENTENCES:
        alarms.append(f"{len(verdicts) - _MOST_SENTENCES:,} more hold up {run.name}.")
    doubts = [*caveats(run, kind), *(doubts_of(examination) if examination else ())]
    notes = [f"{doubt.text} {doubt.advice}" for doubt in doubts]
    if conclusion := examination and all_clear(examination):
        notes.append(conclusion)
    elif len(run.profiles) == 1 and not alarms:
        notes.insert(0, f"{run.name} has one host. `xfleet explain` says where its time goes.")
    elif not examination:
        obstacle = "no host has a sound profile" if kind else "it has no steps"
        notes.append(f"Cannot tell which host is slow in {run.name}: {obstacle}.")
    yield {
        "rank": list(range(len(alarms) + len(notes))),
        "text": alarms + notes,
        "is_alarm": [True] * len(alarms) + [False] * len(notes),
    }


VERDICTS = Table(
    name="straggler_verdicts",
    version=1,
    row="A sentence on who holds a run up",
    columns=[
        Column("rank", INTEGER, "From 0, in the order in which they are said"),
        Column("text", TEXT, "The sentence"),
        Column("is_alarm", BOOLEAN, "Whether it says that something holds the run up"),
    ],
    build=_verdicts,
    view=None,
)
