"""Like `run`, but keep running and read files as they arrive."""

import argparse
import sys
from contextlib import suppress
from functools import partial

from xfleet.cli import _values
from xfleet.cli._beam import quiet_beam
from xfleet.cli._console import Exit, say
from xfleet.cli._job import add_job_arguments, job_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    add = parser.add_argument_group("watching").add_argument
    add(
        "--subscription",
        help="a Pub/Sub subscription to Cloud Storage notifications, to use instead of polling",
    )
    add(
        "--poll_seconds",
        metavar="N",
        type=_values.number,
        help="seconds between listings (default: 0.5 on a disk, 2 in a bucket, 10 on a cluster)",
    )
    add(
        "--settle_seconds",
        metavar="N",
        type=_values.number,
        default=60,
        help="how long an incomplete file must stay unchanged before it is read (default: 60)",
    )
    add("--notify", metavar="URL", help="a chat webhook to post each run's problems to")


def execute(arguments: argparse.Namespace) -> int:
    with suppress(KeyboardInterrupt):
        job = job_from(arguments)
        quiet_beam()
        from xfleet.pipelines import Watching, watch

        watching = Watching(
            subscription=arguments.subscription,
            poll_seconds=arguments.poll_seconds,
            settle_seconds=arguments.settle_seconds,
            report=not arguments.no_report,
            notify=arguments.notify,
        )
        watch(job, arguments.beam_args, watching, tell=partial(say, file=sys.stdout))
    return Exit.DONE
