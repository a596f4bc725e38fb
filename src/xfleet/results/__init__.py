"""The stage by run: stores what the analyses return, and reads it back."""

from xfleet.results._reading import Results, ResultViews
from xfleet.results._stage import changed_runs, store_runs
from xfleet.results._tables import (
    COLLECTIVES,
    CRITICAL_PATH,
    RUNS,
    STEP_KINDS,
    all_tables,
    table_named,
)

__all__: list[str] = []
