"""Stores the verdicts of a replay, in place of those of the one before."""

from collections.abc import Iterable

from xfleet._store.catalog import Catalog, Entry, next_sequence
from xfleet._store.folder import Folder
from xfleet._store.shards import PendingCommit
from xfleet._store.tables import COLUMNS
from xfleet._store.tidy import tidy
from xfleet.nodes import Node
from xfleet.replay import Verdict

_PATH = "#replay"


def store_verdicts(folder: Folder, replayed: Iterable[tuple[Node, Verdict]]) -> None:
    sequence = next_sequence((catalog := Catalog(folder)).current.get(_PATH))
    rows = [node._asdict() | verdict._asdict() for node, verdict in sorted(replayed)]
    commit = PendingCommit(folder)
    commit.entries.append(entry := Entry(_PATH, "replay", "", None, "", "", sequence))
    commit.add("replays", entry, {name: [row[name] for row in rows] for name in COLUMNS["replays"]})
    commit.finish()
    tidy(catalog)
