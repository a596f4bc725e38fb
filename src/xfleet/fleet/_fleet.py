"""An output folder, opened for questions."""

import os
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from xfleet.fleet._summarized import SummarizedViews
from xfleet.inputs import is_outdated
from xfleet.storage import Storage
from xfleet.store import Catalog, Folder, InputEntry, Views, stand_in_for_lost_commits


class Fleet:
    """The results in an output folder. It may be read while a job writes, and by many threads."""

    def __init__(self, output: str | os.PathLike[str], flags: Sequence[str] = ()) -> None:
        """`output` is a path or a URL. `flags` say how to reach it, such as `--s3_endpoint_url`."""
        catalog = Catalog.of_output(Folder.at(Storage.from_flags(flags), output))
        stand_in_for_lost_commits(catalog)
        self._open(catalog)

    def _open(self, catalog: Catalog) -> None:
        self._views = SummarizedViews(catalog)
        self._lock = threading.RLock()

    def sql(self, query: str, parameters: Mapping[str, Any] | None = None) -> pa.Table:
        """Runs a DuckDB query over the views. `$name` in it stands for a parameter."""
        with self._lock:
            return self._views.sql(query, parameters)

    def refresh(self) -> bool:
        """Takes in what jobs have committed since it was opened. Returns whether there is news."""
        with self._lock:
            return self._views.catalog.refresh()

    @property
    def notices(self) -> list[str]:
        """Why answers from this folder may fall short, each with its remedy."""
        catalog, notices = self._views.catalog, []
        is_format_1 = catalog.format_version == 1
        inputs = (e for e in catalog.current(InputEntry).values() if e.status != "rejected")
        if older := sum(is_format_1 or is_outdated(entry) for entry in inputs):
            notices.append(
                f"This rests on older rows: an earlier xfleet read {older:,} of the inputs. "
                "Run the job again to bring those that are still there up to date."
            )
        if catalog.rebuilt:
            notices.append(
                f"Files are missing from {catalog.folder.path('commits')}, so this rests on what "
                "the tables say. Run the job again to rebuild them."
            )
        if lost := Counter(table for entry in catalog.latest.values() for table in entry.lost):
            tables = ", ".join(f"{table} ({n:,})" for table, n in sorted(lost.items()))
            notices.append(
                f"Some inputs have lost their rows in {tables}, with a damaged shard. "
                "The view `files` names them, and `xfleet forget` drops their runs."
            )
        return notices


def fleet_of(catalog: Catalog) -> Fleet:
    """For a job, which has read the commits already."""
    fleet = Fleet.__new__(Fleet)
    fleet._open(catalog)
    return fleet


def views_of(fleet: Fleet) -> Views:
    """A connection of its own, for a question that takes several queries."""
    with fleet._lock:
        return SummarizedViews(fleet._views.catalog.copy())


def write_report(fleet: Fleet) -> list[str]:
    """Writes `report.html` in the output folder. Returns what it says is wrong with the runs.

    Raises XfleetError if a file of that name is there, and xfleet did not write it.
    """
    from xfleet.report import write_page  # The layer above, but it was released from here.

    return write_page(views_of(fleet))
