"""An output folder, opened for questions."""

import os
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from xfleet.inputs import is_outdated
from xfleet.results import Results, ResultViews
from xfleet.storage import Storage
from xfleet.store import Catalog, Folder, InputEntry, Views, stand_in_for_lost_commits


class Fleet:
    """The results in an output folder. It may be read while a job writes, and by many threads.

    Args:
        output: The folder's path or URL.
        flags: How to reach it, such as `["--s3_endpoint_url=..."]`.

    Raises:
        XfleetError: It is not an output folder, or it is damaged.
    """

    def __init__(self, output: str | os.PathLike[str], flags: Sequence[str] = ()) -> None:
        catalog = Catalog.of_output(Folder.at(Storage.from_flags(flags), output))
        stand_in_for_lost_commits(catalog)
        self._views = ResultViews(catalog)
        self._lock = threading.RLock()

    def sql(self, query: str, parameters: Mapping[str, Any] | None = None) -> pa.Table:
        """Runs a DuckDB query over the views.

        Args:
            query: The SQL.
            parameters: The value of each `$name` in it.

        Returns:
            Its rows. Sums are integers or floats, and never decimals.

        Raises:
            XfleetError: The query is wrong, or a file that it needs is damaged.
        """
        with self._lock:
            return self._views.sql(query, parameters)

    def refresh(self) -> bool:
        """Takes in what jobs have committed since it was opened.

        Returns:
            Whether anything has changed.
        """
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


def results_of(fleet: Fleet) -> Results:
    """As they are now, for one thread."""
    with fleet._lock:
        return Results(fleet._views.catalog)


def views_of(fleet: Fleet, runs: Sequence[str] | None = None) -> Views:
    """A connection of its own, which has only the rows of `runs`, if they are given."""
    with fleet._lock:
        return ResultViews(fleet._views.catalog.copy(), runs)


def write_report(fleet: Fleet) -> list[str]:
    """Writes `report.html` in the output folder.

    Args:
        fleet: The folder.

    Returns:
        The stragglers and regressions that the page names, in sentences.

    Raises:
        XfleetError: A file of that name is there, and xfleet did not write it.
    """
    from xfleet.report import write_page  # Its Jinja and Werkzeug would slow every query's start.

    return write_page(results_of(fleet))
