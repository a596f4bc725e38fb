"""Drop runs from an output folder, with their rows, traces and unshared modules."""

import argparse

from xfleet import UsageError
from xfleet.cli import _values
from xfleet.cli._console import Exit, say
from xfleet.cli._folder import add_folder_argument, folder_at
from xfleet.cli._rows import add_format_argument, print_records
from xfleet.words import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    add = parser.add_argument_group(
        "which runs (a run must meet every condition given)"
    ).add_argument
    add(
        "--run",
        metavar="GLOB",
        action="append",
        default=[],
        help="runs whose name matches; may be repeated",
    )
    add(
        "--older_than",
        metavar="AGE",
        type=_values.age,
        help="runs captured more than AGE ago, as in 30d",
    )
    add("--missing", action="store_true", help="runs whose input files are all gone")
    parser.add_argument("--dry_run", action="store_true", help="only say what would be dropped")
    add_format_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    if not (arguments.run or arguments.missing or arguments.older_than is not None):
        raise UsageError("say which runs: --run GLOB, --older_than AGE or --missing")
    from xfleet.report import write_page
    from xfleet.results import Results
    from xfleet.storage import NoRoomError
    from xfleet.store import REPORT_FILE, Catalog, Criteria, Forgotten, Ownership, forget_runs

    catalog = Catalog.of_output(folder := folder_at(arguments, arguments.folder), to_repair=True)
    has_report = folder.size_of(REPORT_FILE) and not Ownership(catalog).clashes([REPORT_FILE])
    criteria = Criteria(
        globs=arguments.run, older_than_seconds=arguments.older_than, missing=arguments.missing
    )
    runs, modules, unfinished = forget_runs(catalog, criteria, dry_run=arguments.dry_run)
    print_records(Forgotten, runs, arguments.format)
    if not runs:
        say("There is no such run, so nothing was dropped.")
    elif arguments.dry_run:
        say(f"Would drop {counted(len(runs), 'run')}. Nothing was changed.")
    else:
        files, unshared = (
            counted(sum(run.files for run in runs), "file"),
            counted(modules, "module"),
        )
        dropped = counted(len(runs), "run")
        say(f"Dropped {dropped}, with {files} and {unshared} that no other run uses.")
        if has_report:
            try:
                write_page(Results(catalog))
            except NoRoomError as error:
                folder.delete([REPORT_FILE])  # It shows the runs that are gone.
                unfinished = unfinished or str(error)
        if unfinished:
            say(f"There is still no room to tidy up. The next job will finish that: {unfinished}")
    return Exit.DONE
