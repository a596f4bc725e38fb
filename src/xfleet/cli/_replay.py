"""Run each distinct node several times, and find the kernels whose results differ."""

import argparse
from collections import Counter
from typing import TYPE_CHECKING

from xfleet.cli import _values
from xfleet.cli._beam import quiet_beam
from xfleet.cli._console import Exit, say
from xfleet.cli._folder import add_folder_argument, open_fleet
from xfleet.cli._gate import add_unclear_arguments, gate_status
from xfleet.cli._rows import add_format_argument, print_rows

if TYPE_CHECKING:
    import pyarrow as pa

    from xfleet.fleet import Fleet

_NONE = "No kernel was recorded: these nodes only pass arguments and variables."
_NONE_RAN = "No kernel could be run. The column `reason` says why."
_NEVER_RECORDED = (
    "This covers only what was recorded. TensorFlow never records 30 common ops, or most ops with "
    "integer inputs, such as convolution gradients, gathers and scatters. "
    "`xfleet kernels MODEL --unrecorded` adds them."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    add = parser.add_argument
    add("--device", default="CPU:0", help="where the kernels run (default: CPU:0)")
    add(
        "--repeats",
        metavar="N",
        type=_values.count,
        default=10,
        help="how many times to run each node (default: 10)",
    )
    add("--op_determinism", action="store_true", help="ask for deterministic kernels")
    add("--seed", metavar="N", type=_values.count, default=0, help="the seed of the random inputs")
    add(
        "--timeout_seconds",
        metavar="N",
        type=_values.number,
        default=30,
        help="the time limit for all repeats of one node (default: 30)",
    )
    add(
        "--max_elements",
        metavar="N",
        type=_values.count,
        default=1 << 25,
        help="skip a node whose inputs or outputs have more elements (default: 2^25)",
    )
    add_unclear_arguments(parser)
    add_format_argument(parser)


def execute(arguments: argparse.Namespace) -> int:
    quiet_beam()
    from xfleet.pipelines import replay_folder
    from xfleet.replay import ReplayOptions

    options = ReplayOptions(
        **{name: getattr(arguments, name) for name in ReplayOptions.__dataclass_fields__}
    )
    replay_folder(arguments.folder, options, arguments.beam_args)
    fleet = open_fleet(arguments)
    rows = fleet.sql("""
        FROM replays
        ORDER BY verdict = 'nondeterministic' DESC, verdict = 'failed' DESC, verdict, op, hash
    """)
    kernels = _one_row_a_kernel(rows, fleet)
    print_rows(kernels if arguments.format == "table" else rows, arguments.format)
    verdicts = Counter(kernels["verdict"].to_pylist())
    counts = ", ".join(f"{number:,} {verdict}" for verdict, number in verdicts.items())
    say(f"{counts}." if counts else _NONE)
    say(_NEVER_RECORDED)
    if "nondeterministic" in rows["verdict"].to_pylist():
        return Exit.FOUND
    has_run = verdicts["deterministic"] or verdicts["random"]
    return gate_status(arguments, [] if has_run else [_NONE_RAN])


def _one_row_a_kernel(rows: "pa.Table", fleet: "Fleet") -> "pa.Table":
    """And none for plumbing."""
    from xfleet.graph import PLUMBING, kernel_key

    stored = fleet.sql("SELECT hash, min(record) FROM stored.nodes GROUP BY hash")
    records = dict(zip(*stored.to_pydict().values(), strict=True))
    first: dict[str, int] = {}
    for index, row in enumerate(rows.select(["op", "hash"]).to_pylist()):
        if row["op"] not in PLUMBING:
            first.setdefault(kernel_key(records[row["hash"]]), index)
    return rows.take([*first.values()]) if first else rows.slice(0, 0)
