"""Show the report live in a browser, where a click opens a step in Perfetto."""

import argparse
import sys
from contextlib import suppress

from xfleet import UsageError
from xfleet.cli import _values
from xfleet.cli._console import Exit, say
from xfleet.cli._folder import add_folder_argument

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
    from xfleet.server import Site, listen

    if arguments.port > _HIGHEST_PORT:
        raise UsageError(f"--port is at most {_HIGHEST_PORT}")
    site = Site(arguments.folder, arguments.beam_args, arguments.perfetto)
    if site.is_waiting:
        say(f"{arguments.folder} is not an output of xfleet yet. Waiting for a job to write there.")
    else:
        for notice in site.fleet.notices:
            say(notice)
    server, link = listen(site, arguments.port)
    with server:
        say(f"Serving {arguments.folder} at {link}", sys.stdout, is_prose=False)
        with suppress(KeyboardInterrupt):
            server.serve_forever()
    return Exit.DONE
