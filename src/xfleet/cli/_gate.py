"""What the commands that are gates share: none passes unless it could judge."""

import argparse
from collections.abc import Sequence

from xfleet.cli import _values
from xfleet.cli._console import Exit, say


def add_gate_arguments(parser: argparse.ArgumentParser, fails_if: str) -> None:
    parser.add_argument(
        "--fail_over",
        metavar="PERCENT",
        type=_values.percent,
        help=f"exit with 4 if {fails_if}, and with 5 if that cannot be judged",
    )
    add_unclear_arguments(parser)


def add_unclear_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--strict", action="store_true", help="exit with 4, not 5, if the result is unclear")
    add("--allow_unclear", action="store_true", help="exit with 0, not 5, if the result is unclear")


def is_gate(arguments: argparse.Namespace) -> bool:
    return arguments.fail_over is not None or arguments.strict


def gate_status(arguments: argparse.Namespace, obstacles: Sequence[str]) -> Exit:
    """For a gate that found nothing. Each obstacle says what it would take to judge."""
    if not obstacles:
        return Exit.DONE
    say("\n  ".join(["The gate cannot judge:", *obstacles]))
    if arguments.allow_unclear:
        return Exit.DONE
    return Exit.FOUND if arguments.strict else Exit.UNCLEAR
