"""Brings all that is made from the commits up to date, in a folder that is being watched."""

from collections.abc import Callable

from xfleet.report._page import write_page
from xfleet.results import Results
from xfleet.store import (
    Catalog,
    ClashError,
    refresh_indexes,
    sweep,
    tidy,
)


def refresh_snapshots(
    catalog: Catalog, *, report: bool, is_reading_over: bool, tell: Callable[[str], None]
) -> list[str]:
    """Tidies, indexes and writes the report. Returns what that says is wrong with the runs.

    A file of the user's that has appeared in the way is told of, and does not end the job.
    """
    tidy(catalog, is_reading_over=is_reading_over)
    sweep(catalog, is_alone=False)
    try:
        refresh_indexes(catalog)
        return write_page(Results(catalog)) if report else []
    except ClashError as error:
        tell(f"Not refreshed: {error}")
        return []
