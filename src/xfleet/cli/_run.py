"""Turn profiles and node records into traces, tables and indexes."""

import argparse

from xfleet.cli._beam import quiet_beam
from xfleet.cli._console import Exit, say
from xfleet.cli._job import add_job_arguments, job_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)


def execute(arguments: argparse.Namespace) -> int:
    job = job_from(arguments)
    quiet_beam()
    from xfleet.cli._summary import print_summary, progress_bar, status_of
    from xfleet.pipelines import run

    with progress_bar() as progress:
        summary = run(job, arguments.beam_args, report=not arguments.no_report, progress=progress)
    if summary is None:
        say("The job is valid. It was not started.")
        return Exit.DONE
    print_summary(summary, job)
    return status_of(summary)
