"""Picks the command, and turns whatever happens into a message and an exit status."""

import sys
from collections.abc import Sequence

from xfleet._errors import UsageError, XfleetError
from xfleet.cli import (
    _coverage,
    _diff,
    _estimate,
    _kernels,
    _merge,
    _modules,
    _replay,
    _report,
    _run,
    _sql,
    _stragglers,
    _transform,
    _watch,
)
from xfleet.cli._arguments import Command, parse
from xfleet.cli._console import Exit, say

COMMANDS: dict[str, Command] = {
    "run": _run,
    "watch": _watch,
    "stragglers": _stragglers,
    "diff": _diff,
    "sql": _sql,
    "merge": _merge,
    "modules": _modules,
    "report": _report,
    "transform": _transform,
    "estimate": _estimate,
    "kernels": _kernels,
    "replay": _replay,
    "coverage": _coverage,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit status."""
    try:
        command, arguments = parse(COMMANDS, sys.argv[1:] if argv is None else argv)
        return command.execute(arguments)
    except UsageError as error:
        say(f"xfleet: {error}")
        return Exit.USAGE
    except (XfleetError, OSError) as error:
        say(f"xfleet: {error}")
        return Exit.FAILED
    except KeyboardInterrupt:
        say("xfleet: interrupted")
        return Exit.INTERRUPTED
