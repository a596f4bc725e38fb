"""List the HLO modules in an output folder, or extract one."""

import argparse
import sys

from xfleet import UsageError
from xfleet.cli._console import Exit, say
from xfleet.cli._folder import add_folder_argument, open_fleet, write_file
from xfleet.cli._rows import add_format_argument, print_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    add = parser.add_argument
    add("--sort", choices=["name", "heap"], default="name", help="heap: longest heap trace first")
    add(
        "--buffers",
        metavar="MODULE",
        nargs="?",
        const="",
        help="list the buffers that are live at peak memory, for every module or the named one",
    )
    add(
        "--extract",
        metavar="MODULE",
        help="the module to extract: a listed name or sha256 prefix",
    )
    add("--to", metavar="FILE", help="where the extracted module goes")
    add("--text", action="store_true", help="extract HLO text, by default to standard output")
    add_format_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    from xfleet.fleet import extract_module, list_buffers, list_modules, views_of
    from xfleet.hlo import hlo_text

    if arguments.buffers is not None:
        if arguments.to or arguments.text or arguments.extract:
            raise UsageError("--buffers does not go with --extract, --to or --text")
        print_rows(
            list_buffers(views_of(open_fleet(arguments)), arguments.buffers), arguments.format
        )
        return Exit.DONE
    if not arguments.extract:
        if arguments.to or arguments.text:
            raise UsageError("--to and --text need --extract 'NAME(ID)'")
        print_rows(list_modules(views_of(open_fleet(arguments)), arguments.sort), arguments.format)
        return Exit.DONE
    if not (arguments.to or arguments.text):
        raise UsageError("--extract needs --to FILE or --text")

    views = views_of(open_fleet(arguments))
    data, note = extract_module(views, arguments.extract)
    if note:
        say(note)
    if not arguments.to:
        say(hlo_text(data), sys.stdout, is_prose=False)
        return Exit.DONE
    if arguments.text:
        data = hlo_text(data).encode()
    write_file(views.catalog, arguments.to, lambda file: file.write(data))
    return Exit.DONE
