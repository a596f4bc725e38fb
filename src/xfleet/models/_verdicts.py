"""The verdicts of a replay, which take the place of those of the one before."""

from collections.abc import Iterable, Iterator, Sequence

from xfleet.nodes import Node
from xfleet.replay import Verdict
from xfleet.store import REPLAY_KEY, Catalog, PendingCommit, ReplayEntry, next_sequence, tidy
from xfleet.tables import FLOAT, TEXT, TEXTS, Column, Columns, Table


def _rows(replayed: Sequence[tuple[Node, Verdict]]) -> Iterator[Columns]:
    rows = [node._asdict() | verdict._asdict() for node, verdict in replayed]
    yield {name: [row[name] for row in rows] for name in REPLAYS.own_schema.names}


REPLAYS: Table[Sequence[tuple[Node, Verdict]]] = Table(
    name="replays",
    version=1,
    row="A node that `xfleet replay` ran",
    columns=[
        Column("hash", TEXT, "As in `nodes`"),
        Column("op", TEXT, "Its op type"),
        Column("verdict", TEXT, "Such as `deterministic` or `nondeterministic`"),
        Column("largest_difference", FLOAT, "Between the outputs of two repeats"),
        Column("input_shapes", TEXTS, "As recorded"),
        Column("reason", TEXT, "Why it was skipped, or failed"),
    ],
    build=_rows,
    view="SELECT * EXCLUDE (path, commit_id, run, host) FROM {rows}",
)


def store_verdicts(catalog: Catalog, replayed: Iterable[tuple[Node, Verdict]]) -> None:
    entry = ReplayEntry(key=REPLAY_KEY, sequence=next_sequence(catalog.latest.get(REPLAY_KEY)))
    pending = PendingCommit(catalog.folder)
    pending.add(entry, [(REPLAYS, REPLAYS.batches(sorted(replayed)))])
    pending.finish()
    tidy(catalog)
