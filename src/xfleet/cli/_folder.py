"""Opens the output folder that a command names."""

import argparse
from typing import TYPE_CHECKING

from xfleet.cli._console import say

if TYPE_CHECKING:
    from xfleet.fleet import Fleet
    from xfleet.storage import Writer
    from xfleet.store import Folder


def add_folder_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the --output of a job: a path or a URL")


def folder_at(arguments: argparse.Namespace, path: str) -> "Folder":
    from xfleet.storage import Storage
    from xfleet.store import Folder

    return Folder.at(Storage.from_flags(arguments.beam_args), path)


def open_fleet(arguments: argparse.Namespace) -> "Fleet":
    """Also says why its answers may fall short."""
    from xfleet.fleet import Fleet

    fleet = Fleet(arguments.folder, arguments.beam_args)
    for notice in fleet.notices:
        say(notice)
    return fleet


def write_file(arguments: argparse.Namespace, path: str, writer: "Writer") -> None:
    """To a path or a URL that the user has named outright."""
    from xfleet.storage import Storage, absolute

    storage = Storage.from_flags(arguments.beam_args)
    storage.write(storage.identity(absolute(path)), writer)
