"""Every table that a folder can have."""

from typing import Any

from xfleet import UsageError
from xfleet.fleet._buffers import BUFFERS
from xfleet.fleet._explain import BUDGETS, FINDINGS, SCOPES, SOURCES
from xfleet.fleet._holdups import CLOCKS, COLLECTIVES, STRAGGLERS, VERDICTS, with_clock_offsets
from xfleet.fleet._jobs import PROGRAMS, SPLIT_JOBS
from xfleet.fleet._op_sums import OP_TIMES
from xfleet.fleet._overview import OVERVIEWS
from xfleet.fleet._run_data import RunData
from xfleet.fleet._runs import RUNS, STEP_KINDS
from xfleet.measures import DEVICES, PROFILE_TABLES, PROFILE_VIEWS
from xfleet.models import ESTIMATES, REPLAYS
from xfleet.nodes import NODES
from xfleet.store import FILES
from xfleet.tables import Table
from xfleet.trace import EVENTS

# The tables that the stage by run builds. To add one, write its spec and list it here.
RUN_TABLES: list[Table[RunData]] = [
    RUNS,
    STEP_KINDS,
    FINDINGS,
    BUDGETS,
    SCOPES,
    SOURCES,
    BUFFERS,
    COLLECTIVES,
    CLOCKS,
    STRAGGLERS,
    VERDICTS,
    OVERVIEWS,
    OP_TIMES,
    PROGRAMS,
]
_DEVICES = with_clock_offsets(DEVICES)


def all_tables() -> list[Table[Any]]:
    """With the views that have no rows of their own."""
    stored = (_DEVICES if table is DEVICES else table for table in _stored_tables())
    return [*stored, *PROFILE_VIEWS, SPLIT_JOBS]


def _stored_tables() -> list[Table[Any]]:
    return [*RUN_TABLES, FILES, *PROFILE_TABLES, EVENTS, NODES, ESTIMATES, REPLAYS]


def table_named(name: str, *, of_an_input: bool = False) -> Table[Any]:
    """`of_an_input` takes only the tables whose rows come from one profile or record file."""
    of_inputs: list[Table[Any]] = [*PROFILE_TABLES, EVENTS, NODES]
    candidates = of_inputs if of_an_input else _stored_tables()
    tables: dict[str, Table[Any]] = {table.name: table for table in candidates}
    if name not in tables:
        raise UsageError(f"there is no table {name} here; there are: {', '.join(tables)}")
    return tables[name]
