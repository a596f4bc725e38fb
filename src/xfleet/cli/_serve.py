"""Show the report live in a browser, where a click opens a step in Perfetto."""

import argparse
import sys
from contextlib import suppress

from xfleet import UsageError
from xfleet.cli import _values
from xfleet.cli._console import Exit, say
from xfleet.cli._folder import add_folder_argument, open_fleet

_HIGHEST_PORT = 65535


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    add = parser.add_argument
    add(
        "--port",
        metavar="N",
        type=_values.count,
        default=8765,
        help="default: 8765; 0 picks a free port",
    )
    add(
        "--perfetto",
        metavar="URL",
        default="https://ui.perfetto.dev",
        help="the viewer (default: %(default)s). Traces stay in the browser.",
    )


def execute(arguments: argparse.Namespace) -> int:
    from xfleet.server import listen

    if arguments.port > _HIGHEST_PORT:
        raise UsageError(f"--port is at most {_HIGHEST_PORT}")
    server, link = listen(open_fleet(arguments), arguments.port, arguments.perfetto)
    with server:
        say(f"Serving {arguments.folder} at {link}", sys.stdout)
        with suppress(KeyboardInterrupt):
            server.serve_forever()
    return Exit.DONE
