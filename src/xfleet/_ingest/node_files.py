"""One record file, from its bytes to its rows."""

import posixpath

from xfleet._ingest.contents import read_contents
from xfleet._ingest.job import Input, Job
from xfleet._ingest.results import Result, outcome, wait_if_arriving
from xfleet._store.folder import Folder
from xfleet._store.tables import printable
from xfleet.nodes._distinct import node_columns


def ingest_node_file(work: Input, job: Job, folder: Folder) -> Result:
    path = work.entry.path
    data, cut_short = read_contents(folder.storage, path, work.size)
    columns, damage = node_columns(data, printable(posixpath.basename(path)))
    if cut_short or damage:
        wait_if_arriving(work, folder.storage)
    if not data:  # TensorFlow leaves such a file for a device that ran nothing worth a record.
        return Result(outcome(work.entry, None, ["the file has no records"]), {"records": 0})
    return Result(
        outcome(work.entry, cut_short or damage, []),
        {"records": sum(columns["occurrences"])},
        [("nodes", columns)],
        columns["hash"],
    )
