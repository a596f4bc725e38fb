"""Run each distinct node several times, and find the kernels whose results differ."""

import argparse
from collections import Counter

from xfleet.cli import _values
from xfleet.cli._beam import quiet_beam
from xfleet.cli._console import Exit, say
from xfleet.cli._folder import add_folder_argument, open_fleet
from xfleet.cli._rows import add_format_argument, print_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    add = parser.add_argument
    add("--device", default="CPU:0", help="where the kernels run (default: CPU:0)")
    add("--repeats", metavar="N", type=_values.count, default=10, help="runs a node (default: 10)")
    add("--op_determinism", action="store_true", help="ask for deterministic kernels")
    add("--seed", metavar="N", type=_values.count, default=0, help="for the random inputs")
    add("--timeout_seconds", metavar="N", type=_values.number, default=30, help="for one node")
    add(
        "--max_elements",
        metavar="N",
        type=_values.count,
        default=1 << 25,
        help="skip a node with larger inputs or outputs",
    )
    add_format_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    quiet_beam()
    from xfleet._ingest.job import absolute
    from xfleet.pipelines._replay import replay_folder
    from xfleet.replay import ReplayOptions

    options = ReplayOptions(
        **{name: getattr(arguments, name) for name in ReplayOptions.__dataclass_fields__}
    )
    replay_folder(absolute(arguments.folder), options, arguments.beam_args)
    rows = open_fleet(arguments).sql("""
        FROM replays
        ORDER BY verdict = 'nondeterministic' DESC, verdict = 'failed' DESC, verdict, op, hash
    """)
    print_rows(rows, arguments.format)
    verdicts = Counter(rows["verdict"].to_pylist())
    say(", ".join(f"{number:,} {verdict}" for verdict, number in verdicts.items()) + ".")
    return Exit.FOUND if verdicts["nondeterministic"] else Exit.DONE
