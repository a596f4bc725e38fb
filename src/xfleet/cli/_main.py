"""Picks the command, and turns whatever happens into a message and an exit status."""

import sys
import traceback
from collections.abc import Sequence

from xfleet import UsageError, XfleetError
from xfleet.cli import (
    _coverage,
    _diff,
    _estimate,
    _explain,
    _forget,
    _kernels,
    _merge,
    _modules,
    _replay,
    _report,
    _run,
    _runs,
    _serve,
    _sql,
    _stragglers,
    _transform,
    _trend,
    _watch,
    _whatif,
)
from xfleet.cli._arguments import Command, parse
from xfleet.cli._console import Exit, is_debugging, say
from xfleet.storage import telling_of_waits

COMMANDS: dict[str, Command] = {
    "run": _run,
    "watch": _watch,
    "explain": _explain,
    "whatif": _whatif,
    "runs": _runs,
    "stragglers": _stragglers,
    "diff": _diff,
    "trend": _trend,
    "sql": _sql,
    "merge": _merge,
    "modules": _modules,
    "report": _report,
    "serve": _serve,
    "forget": _forget,
    "transform": _transform,
    "estimate": _estimate,
    "kernels": _kernels,
    "replay": _replay,
    "coverage": _coverage,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one `xfleet` command. Errors are printed, not raised.

    Args:
        argv: The arguments after `xfleet`. By default, those of this process.

    Returns:
        The exit status.
    """
    try:
        command, arguments = parse(COMMANDS, sys.argv[1:] if argv is None else argv)
        with telling_of_waits(say):
            return command.execute(arguments)
    except (XfleetError, OSError) as error:
        if is_debugging():
            say(traceback.format_exc())
        say(f"xfleet: {error}")
        return Exit.USAGE if isinstance(error, UsageError) else Exit.FAILED
    except KeyboardInterrupt:
        say("xfleet: interrupted")
        return Exit.INTERRUPTED
