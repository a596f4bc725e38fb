"""The finding `doubt`: what the data cannot show, and why."""

from collections.abc import Iterator, Sequence

from xfleet.fleet._caveats import HOW_TO_MARK_STEPS, Caveat, caveats, framework_of
from xfleet.fleet._explain._finding import Finding
from xfleet.fleet._explain._summary import StepSummary
from xfleet.fleet._holdups import doubts_of, examine, missing_ranks
from xfleet.fleet._kinds import main_kind_of
from xfleet.fleet._run_data import RunData
from xfleet.words import counted, ms, step_called


def doubts(run: RunData, summaries: Sequence[StepSummary]) -> Iterator[Finding]:
    for text, advice, hosts, _ in _caveats(run, summaries):
        yield Finding(kind="doubt", hosts=hosts, text=text, advice=advice)


def _caveats(run: RunData, summaries: Sequence[StepSummary]) -> Iterator[Caveat]:
    main, how_to_mark = main_kind_of(run), HOW_TO_MARK_STEPS[framework_of(run)]
    is_whole = bool(summaries) and summaries[0].is_whole_capture
    found = list(caveats(run, None if is_whole else main))
    yield from found
    if len(run.profiles) > 1 and (missing := run.once(missing_ranks)):
        yield missing
    if (examination := run.once(examine)) and not is_whole:
        yield from doubts_of(examination)
    if main and main.is_old:
        yield Caveat(
            f"An earlier xfleet measured {run.name}, and kept too little to explain its steps.",
            "Run the job again on its profiles.",
        )
    elif is_whole:
        steps = "has no steps"
        if main:
            count = counted(main.steps, step_called(main.name))
            steps = f"does much outside its {count} of {ms(main.step_ms)}"
        yield Caveat(f"{run.name} {steps}, so its capture is taken as a whole.", how_to_mark)
    elif not (main or found):
        yield Caveat(
            f"{run.name} has no steps and no ops, so there is nothing to explain.", how_to_mark
        )
    elif summaries and main and main.steps == 1:
        yield Caveat(
            f"{run.name} has a single {step_called(main.name)}, which may not be typical. "
            "The time between steps is not known.",
            "Record at least five steps, after warming up.",
        )
