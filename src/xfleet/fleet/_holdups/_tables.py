"""What `stragglers` prints, worked out once for each run."""

from collections.abc import Iterator
from typing import NamedTuple

from xfleet.fleet._caveats import caveats
from xfleet.fleet._holdups._conclusions import conclusion_of, doubts_of, missing_ranks
from xfleet.fleet._holdups._examination import Examination, Verdict, examine
from xfleet.fleet._kinds import main_kind_of
from xfleet.fleet._run_data import RunData
from xfleet.tables import BOOLEAN, FLOAT, INTEGER, TEXT, Column, Columns, Table, by_column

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


class _Sentence(NamedTuple):
    text: str
    is_alarm: bool
    unproven_share: float
    remedy: str


def _verdicts(run: RunData) -> Iterator[Columns]:
    examination = run.once(examine)
    sentences = [*_alarms(examination)] if examination else []
    doubts = [*caveats(run, main_kind_of(run)), run.once(missing_ranks)]
    doubts += doubts_of(examination) if examination else ()
    for text, advice, _, share in filter(None, doubts):
        sentences.append(_Sentence(f"{text} {advice}", False, share, advice))
    if conclusion := conclusion_of(run):
        sentences.append(_Sentence(is_alarm=False, **conclusion._asdict()))
    yield {"rank": list(range(len(sentences))), **by_column(sentences, VERDICTS.columns[1:])}


def _alarms(examination: Examination) -> Iterator[_Sentence]:
    def sentence(verdict: Verdict) -> _Sentence:
        is_unproven = bool(verdict.hosts) and not verdict.is_firm
        share = verdict.cost_ms / examination.kind.overall_ms if is_unproven else 0
        return _Sentence(verdict.text, True, share, verdict.remedy)

    # Those that name somebody come first.
    sentences = [*map(sentence, sorted(examination.verdicts, key=lambda each: not each.hosts))]
    yield from sentences[:_MOST_SENTENCES]
    if rest := sentences[_MOST_SENTENCES:]:
        worst = max(rest, key=lambda each: each.unproven_share)
        yield worst._replace(text=f"{len(rest):,} more hold up {examination.run.name}.")


VERDICTS = Table(
    name="straggler_verdicts",
    version=2,
    row="A sentence on who holds a run up",
    columns=[
        Column("rank", INTEGER, "From 0, in the order in which they are said"),
        Column("text", TEXT, "The sentence"),
        Column("is_alarm", BOOLEAN, "Whether it says that something holds the run up"),
        Column("unproven_share", FLOAT, "Of the step: what it leaves room for a straggler to cost"),
        Column("remedy", TEXT, "What would settle that"),
    ],
    build=_verdicts,
    view=None,
)
