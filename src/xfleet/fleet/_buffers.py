"""What holds the memory of a run's modules."""

from collections.abc import Iterator
from contextlib import suppress

from xfleet.fleet._run_data import RunData
from xfleet.hlo import Buffer, peak_buffers
from xfleet.store import module_name
from xfleet.tables import INTEGER, TEXT, Column, Columns, Table, by_column

_MODULES = """
    SELECT run, sha256, min(name) AS name, min(bytes) AS bytes, min(peak_bytes) AS peak_bytes
    FROM modules WHERE peak_bytes > 0 GROUP BY run, sha256 ORDER BY peak_bytes DESC, sha256
"""


def buffers_by_module(run: RunData) -> list[tuple[str, str, list[Buffer]]]:
    """The hash, name and buffers of each, the largest first. Call it through `run.once`.

    One whose file is damaged is left out. The job that mends it summarises the run again.
    """
    found = []
    for module in run.rows(_MODULES):
        with suppress(FileNotFoundError):
            data = run.views.catalog.folder.read(module_name(module["sha256"]))
            if len(data) == module["bytes"]:
                found.append((module["sha256"], module["name"], peak_buffers(data)))
    return found


def _buffers(run: RunData) -> Iterator[Columns]:
    for sha256, _, buffers in run.once(buffers_by_module):
        yield {"sha256": [sha256] * len(buffers), **by_column(buffers, BUFFERS.columns[1:])}


BUFFERS = Table(
    name="buffers",
    version=1,
    row="A buffer that is live when a module's memory peaks",
    columns=[
        Column("sha256", TEXT, "The module, as in `modules`"),
        Column("bytes", INTEGER, "Its size"),
        Column("shape", TEXT, "Such as `bf16[8,1024]`"),
        Column("op", TEXT, "The instruction that defines it"),
        Column("scope", TEXT, "That op's name in the framework"),
        Column("source", TEXT, "That op's line of code"),
        Column("purpose", TEXT, "`parameter`, `constant`, `output` or `temporary`"),
    ],
    build=_buffers,
    # Each run that has a module stores its buffers, so that they outlast any one of those runs.
    view="""
        SELECT * EXCLUDE (path, commit_id, run, host) FROM {rows}
        QUALIFY run = min(run) OVER (PARTITION BY sha256)
    """,
)
