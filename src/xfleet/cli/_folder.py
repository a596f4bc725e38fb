"""Opens the output folder that a command names. Beam is loaded only for a URL."""

import argparse
from typing import TYPE_CHECKING

from xfleet.cli._beam import quiet_beam

if TYPE_CHECKING:
    from xfleet._store.storage import Storage
    from xfleet.fleet import Fleet


def add_folder_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="the --output of a job: a path or a URL")


def storage_for(arguments: argparse.Namespace, *paths: str) -> "Storage":
    from xfleet._store.storage import Storage, is_url

    if not any(map(is_url, paths)):
        return Storage()
    quiet_beam()
    from xfleet.pipelines._runners import parse_options
    from xfleet.transforms._buckets import AnyStorage

    parse_options(arguments.beam_args)
    return AnyStorage()


def open_fleet(arguments: argparse.Namespace) -> "Fleet":
    from xfleet._store.folder import Folder
    from xfleet.fleet import Fleet

    path = arguments.folder.removeprefix("file://")
    return Fleet._of(Folder.at(storage_for(arguments, path), path))
