"""Opens the output folder that a command names."""

import argparse
from typing import TYPE_CHECKING

from xfleet import XfleetError
from xfleet.cli._console import say

if TYPE_CHECKING:
    from xfleet.fleet import Fleet
    from xfleet.storage import Writer
    from xfleet.store import Catalog, Folder


def add_folder_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the --output of a job: a path or a URL")


def folder_at(arguments: argparse.Namespace, path: str) -> "Folder":
    from xfleet.storage import Storage
    from xfleet.store import Folder

    return Folder.at(Storage.from_flags(arguments.beam_args), path)


def open_fleet(arguments: argparse.Namespace, path: str | None = None) -> "Fleet":
    """Also says why its answers may fall short."""
    from xfleet.fleet import Fleet

    fleet = Fleet(path or arguments.folder, arguments.beam_args)
    for notice in fleet.notices:
        say(notice)
    return fleet


def hosts_named(arguments: argparse.Namespace, catalog: "Catalog", run: str) -> list[str]:
    """Those of `--hosts`, which may have commas between them."""
    from xfleet.store import InputEntry

    known, words = {entry.host for entry in catalog.of_run(run, InputEntry)}, arguments.hosts or []
    return [host for word in words for host in ([word] if word in known else word.split(","))]


def write_file(catalog: "Catalog", path: str, writer: "Writer") -> None:
    """To a path or a URL that the user has named, unless the folder needs what is there."""
    from xfleet.storage import absolute
    from xfleet.store import is_kept_at

    storage = catalog.folder.storage
    if is_kept_at(catalog, target := storage.identity(absolute(path))):
        raise XfleetError(
            f"{path} is a file of the output folder, or one of its inputs: choose another for --to"
        )
    storage.write(target, writer)
