"""Say why a step is slow: where its time goes, and the findings, the costliest first."""

import argparse
import shutil
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from xfleet.cli._console import Exit, say
from xfleet.cli._folder import add_folder_argument, open_fleet
from xfleet.cli._rows import add_format_argument, print_rows
from xfleet.words import counted, ms, step_called

Row = Mapping[str, Any]

_TOTALS = {"scope": "scopes", "source": "sources"}
_WIDEST = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    parser.add_argument("--run", help="only this run")
    parser.add_argument("--by", choices=_TOTALS, help="list the totals, and not the findings")
    add_format_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    from xfleet.fleet import resolve_run, runs_of, views_of

    views = views_of(open_fleet(arguments))
    names = runs_of(views) if arguments.run is None else [resolve_run(views, arguments.run)]
    if not names:
        say("There are no profiles here.")

    def rows_of(view: str, order: str) -> Any:
        chosen = "list_position($runs::TEXT[], run)"
        return views.sql(
            f"FROM {view} WHERE {chosen} > 0 ORDER BY {chosen}, {order}", {"runs": names}
        )

    if arguments.by:
        print_rows(
            rows_of(_TOTALS[arguments.by], f"cost_ms DESC, {arguments.by}"), arguments.format
        )
    elif arguments.format != "table":
        print_rows(rows_of("findings", "rank"), arguments.format)
    else:
        kinds = _by_run(rows_of("step_kinds", "is_main_kind DESC, steps * overall_ms DESC"))
        budgets = _by_run(rows_of("budgets", "cost_ms DESC"))
        findings = _by_run(rows_of("findings", "rank"))
        pages = (
            "\n".join(_page(run, kinds[run["run"]], budgets[run["run"]], findings[run["run"]]))
            for run in rows_of("runs", "run").to_pylist()
        )
        say("\n\n".join(pages), sys.stdout)
    return Exit.DONE


def _by_run(table: Any) -> dict[str, list[Row]]:
    rows = defaultdict(list)
    for row in table.to_pylist():
        rows[row["run"]].append(row)
    return rows


def _page(
    run: Row, kinds: Sequence[Row], budget: Sequence[Row], findings: Sequence[Row]
) -> Iterator[str]:
    size = [
        counted(run["hosts"], "host"),
        *[counted(run["devices"], "device")] * (run["devices"] > 0),
    ]
    if (used := run["flop_utilization"]) is not None:
        size.append(f"{used:.{1 if used >= 0.001 else 4}%} of the peak FLOP/s")
    yield f"{run['run']}: {', '.join(size)}"
    for kind in kinds:
        yield from _budget(
            kind, [part for part in budget if part["step_name"] == kind["step_name"]]
        )
    for finding in findings:
        kind = finding["kind"] + ", tentative" * (finding["confidence"] == "tentative")
        yield ""
        yield _wrapped(f"[{kind}] {finding['text']}", f"{finding['rank']:>2}. ")
        yield _wrapped(f"Try: {finding['advice']}", "    ")


def _budget(kind: Row, parts: Sequence[Row]) -> Iterator[str]:
    from xfleet.fleet import BUDGET_LABELS, BudgetLine, budget_lines
    from xfleet.measures import WHOLE_CAPTURE

    if kind["step_name"] != WHOLE_CAPTURE:
        steps = counted(kind["steps"], step_called(kind["step_name"]))
        yield f"{steps}: typical {ms(kind['step_ms'])}, overall {ms(kind['overall_ms'])}"
    elif parts:
        yield f"The whole capture: {ms(kind['overall_ms'])}"
    if not parts:
        return
    # The busy parts are listed even if they take no time.
    lines = {name: BudgetLine(part, name) for part, name in BUDGET_LABELS.items() if part != "idle"}
    lines |= {line.label: line for line in budget_lines(parts)}
    for line in lines.values():
        yield f"  {line.label:<24}{ms(line.ms):>12}{line.share:>6.0%}  {line.cause or ''}".rstrip()


def _wrapped(text: str, first: str) -> str:
    """Only for a terminal, and never inside a name."""
    if not sys.stdout.isatty():
        return first + text
    width = min(shutil.get_terminal_size().columns, _WIDEST)
    return textwrap.fill(
        text,
        width,
        initial_indent=first,
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
