"""Say why a step is slow: where its time goes, and the findings in order of rank."""

import argparse
import sys
from collections.abc import Iterator, Mapping, Sequence
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from xfleet import UsageError
from xfleet.cli._beam import quiet_beam
from xfleet.cli._console import Exit, fits, say
from xfleet.cli._folder import folder_at, open_fleet
from xfleet.cli._job import add_reading_arguments, reading_options
from xfleet.cli._rows import add_format_argument, print_rows
from xfleet.words import counted, escaped, ms, scaled, step_called

if TYPE_CHECKING:
    from xfleet.analysis import Overview
    from xfleet.fleet import BudgetPart, Finding, Fleet
    from xfleet.results import Results

Row = Mapping[str, Any]

_VIEWS = {
    None: ("findings", "rank"),
    "part": ("budgets", "step_name, cost_ms DESC, part, activity"),
    "scope": ("scopes", "cost_ms DESC, scope"),
    "source": ("sources", "cost_ms DESC, source"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        metavar="DIR|PROFILE",
        nargs="*",
        default=[],
        help="the --output of a job; or profiles, as files, folders, globs or URLs",
    )
    add("--run", help="only this run")
    add(
        "--by",
        choices=["part", "scope", "source"],
        help="list totals, and not the findings; by part, they are the budget",
    )
    add_format_argument(parser)
    add_reading_arguments(parser)


def execute(arguments: argparse.Namespace) -> int:
    from xfleet.store import is_output

    if not arguments.inputs:
        raise UsageError("name the output folder of a job, or some profiles")
    outputs = [path for path in arguments.inputs if is_output(folder_at(arguments, path))]
    if not outputs:
        return _explain_profiles(arguments)
    if arguments.inputs[1:]:
        raise UsageError(f"{outputs[0]} is the output folder of a job, so name it alone")
    if options := reading_options(arguments):
        raise UsageError(f"--{min(options)} is for reading profiles: give it to `xfleet run`")
    _explain(open_fleet(arguments, outputs[0]), arguments)
    return Exit.DONE


def _explain_profiles(arguments: argparse.Namespace) -> Exit:
    quiet_beam()
    from xfleet.cli._summary import problems, progress_bar, status_of
    from xfleet.pipelines import Job, run

    with TemporaryDirectory(prefix="xfleet-") as output:
        job = Job(arguments.inputs, output, traces=None, **reading_options(arguments))
        with progress_bar() as progress:
            summary = run(job, arguments.beam_args, report=False, progress=progress)
        assert summary, "only a cluster rehearses, and it cannot reach a temporary folder"
        for problem in problems(summary):
            say(escaped(problem))
        _explain(open_fleet(arguments, output), arguments)
        if arguments.format == "table" and summary.events:
            say("\nNothing was kept. For the report, `whatif` and `diff`, use `xfleet run`.")
        return status_of(summary)


def _explain(fleet: "Fleet", arguments: argparse.Namespace) -> None:
    from xfleet.fleet import results_of, views_of
    from xfleet.results import RUNS, STEP_KINDS

    results = results_of(fleet)
    names = results.names if arguments.run is None else [results.resolve(arguments.run)]
    if not names:
        say("There are no profiles here.")
    if arguments.by or arguments.format != "table":
        view, order = _VIEWS[arguments.by]
        query = f"FROM {view} ORDER BY list_position($runs::TEXT[], run), {order}"
        views = views_of(fleet, None if arguments.run is None else names)
        print_rows(rows := views.sql(query, {"runs": names}), arguments.format)
        if arguments.by in ("scope", "source"):
            have_rows = set(rows["run"].to_pylist())
            _say_what_is_lacking(
                arguments.by, [n for n in names if n not in have_rows], results, len(names) > 1
            )
        return
    kinds, budgets = results.rows(STEP_KINDS, names), results.budgets(names)
    findings, overviews = results.findings(names), results.overviews(names)
    pages = (
        [
            _title(name, run),
            *_budgets(kinds[name], budgets[name], run),
            *_memory(overviews[name]),
            *_findings(findings[name]),
            *_together(kinds[name], findings[name]),
            *_first_to_fix(findings[name]),
        ]
        for name, (run,) in results.rows(RUNS, names).items()
    )
    say("\n\n".join("\n".join(map(escaped, lines)) for lines in pages), sys.stdout)


def _say_what_is_lacking(
    by: str, names: Sequence[str], results: "Results", is_one_of_many: bool
) -> None:
    from xfleet.wording import how_to_record

    findings = results.findings(names)
    for name in names:
        lacks = {what for finding in findings[name] for what in finding.evidence.get("lacks", ())}
        profiler = next((finding.evidence.get("profiler") for finding in findings[name]), None)
        advice = how_to_record([*lacks & {"stacks", "capture"}], profiler)
        of_run = f" of {name}" if is_one_of_many else ""
        say(f"The profiles{of_run} give no {by} for any op. {advice}".strip())


def _title(name: str, run: Row) -> str:
    facts = [counted(run["hosts"], "host")]
    if run["devices"]:
        facts.append(counted(run["devices"], "device"))
    if (used := run["flop_utilization"]) is not None:
        facts.append(f"{used:.{1 if used >= 0.001 else 4}%} of the peak FLOP/s")
    if (costed := run["costed_share"]) and (used is not None or round(costed, 2) < 1):
        facts.append(f"costs known for {costed:.0%} of the compute time")
    return f"{name}: {', '.join(facts)}"


def _budgets(kinds: Sequence[Row], budget: Sequence["BudgetPart"], run: Row) -> Iterator[str]:
    from xfleet.measures import BETWEEN_REQUESTS, WHOLE_CAPTURE
    from xfleet.wording import BUDGET_LABELS, BudgetLine, budget_lines

    mean = ", as a mean over all workers" if max(run["hosts"], run["devices"]) > 1 else ""
    for kind in kinds:
        parts = [part for part in budget if part.step_name == kind["step_name"]]
        if kind["step_name"] == BETWEEN_REQUESTS:
            if total := round(kind["steps"] * kind["overall_ms"], 2):  # Else only the host paused.
                pauses = counted(kind["steps"], "pause")
                yield f"{pauses} between requests, which no step includes: {ms(total)} in all"
        elif kind["step_name"] != WHOLE_CAPTURE:
            steps = counted(kind["steps"], step_called(kind["step_name"]))
            times = f"typical {ms(kind['step_ms'])}, overall {ms(kind['overall_ms'])}"
            rate = kind["tokens_per_second"]
            yield f"{steps}: {times}{f', {rate:,.0f} tokens a second' if rate else ''}"
            if parts:
                yield f"The overall step{mean}:"
        elif parts:
            yield f"The whole capture{mean}: {ms(kind['overall_ms'])}"
        if not parts:
            continue
        # The busy parts are listed even if they take no time.
        lines = {name: BudgetLine(p, name) for p, name in BUDGET_LABELS.items() if p != "idle"}
        for line in (lines | {line.label: line for line in budget_lines(parts)}).values():
            own = ms(line.cause_ms or 0)
            cause = line.cause and f"  {'all' if own == ms(line.ms) else own} in {line.cause}"
            figures = f"  {line.label:<24}{ms(line.ms):>12}{line.share:>6.0%}"
            if cause and not fits(figures + cause, sys.stdout):
                yield from [figures, f"    {cause}"]
            else:
                yield figures + (cause or "")


def _memory(overview: "Overview") -> Iterator[str]:
    for device in overview.memory.devices[:1]:
        if device.framework == "pytorch":
            sizes = {"allocated": device.peak_bytes, "reserved": device.reserved_bytes}
            peaks = " and ".join(
                f"{scaled(size, 'B')} {what}" for what, size in sizes.items() if size
            )
            capacity = f", of {scaled(device.capacity_bytes, 'B')}" if device.capacity_bytes else ""
            yield f"Memory peaks at {peaks}{capacity}"


def _findings(findings: Sequence["Finding"]) -> Iterator[str]:
    from xfleet.wording import abridged

    for finding in (shown := abridged(findings)):
        kind = f"{finding.kind}, tentative" if finding.confidence == "tentative" else finding.kind
        yield ""
        yield f"{finding.rank:>2}. [{kind}] {finding.text}"
        if finding.advice:
            yield f"    Try: {finding.advice}"
    if more := len(findings) - len(shown):
        yield from ["", f"`xfleet stragglers` lists {counted(more, 'more straggler')}."]


def _first_to_fix(findings: Sequence["Finding"]) -> Iterator[str]:
    """As the report does, where that is not the first of its kind of step."""
    from xfleet.analysis import first_to_fix
    from xfleet.wording import title_of

    for name in dict.fromkeys(filter(None, (finding.step_name for finding in findings))):
        own = [finding for finding in findings if finding.step_name == name]
        if (first := first_to_fix(own)) and first is not own[0]:
            surer = "is what other workers attain" if first.is_holdup else "has a known remedy"
            yield ""
            yield f"Fix finding {first.rank} first, since its gain {surer}: {title_of(first)}."


def _together(kinds: Sequence[Row], findings: Sequence["Finding"]) -> Iterator[str]:
    from xfleet.wording import together_sentence

    for kind in (kind for kind in kinds if kind["top_gain_ms"] is not None):
        count = sum(finding.step_name == kind["step_name"] for finding in findings)
        yield from ["", together_sentence(kind["step_name"], count, kind["top_gain_ms"])]
