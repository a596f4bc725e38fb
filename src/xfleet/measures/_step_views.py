"""The views of steps. What one host's rows cannot know is settled here, over the whole run."""

from typing import Any

from xfleet.tables import INTEGER, TEXT, Column, Table

_EVERY_STEP = "(FROM stored.steps UNION ALL FROM stored.other_steps)"

# As `main_kind` has it for one host. Rows of format 1 have no name, and are of the main kind.
_MAIN_KINDS = """
    SELECT run, step_name AS main_kind FROM stored.steps WHERE step_name IS NOT NULL
    GROUP BY run, step_name
    QUALIFY row_number() OVER (PARTITION BY run ORDER BY
        bool_or(device ^@ '/device:') DESC, step_name ILIKE '%train%' DESC,
        count(DISTINCT step) DESC, sum(duration_ps) DESC, step_name DESC
    ) = 1
"""

# Where the job's numbers start again, each host has counted on from its own first step. So hold
# the middle step of each against the nearest that has its number on one host that saw a restart.
_SHIFTS = f"""
    WITH restarted AS MATERIALIZED (
        SELECT run, step_name, host, step, step_num, start_ps, clock_ns, reference
        FROM {_EVERY_STEP} JOIN (
            SELECT run, step_name, min(host) AS reference FROM {_EVERY_STEP}
            WHERE step <> step_num GROUP BY ALL
        ) USING (run, step_name)
    ), middle AS (
        FROM restarted WINDOW worker AS (PARTITION BY run, step_name, host)
        QUALIFY row_number() OVER (worker ORDER BY step) = (count(*) OVER worker + 1) // 2
    ), nearest AS (
        SELECT m.run, m.step_name, m.host, coalesce(arg_min(r.step - m.step, abs(
            (r.start_ps - m.start_ps) / 1000 + coalesce(r.clock_ns - m.clock_ns, 0)
        )), 0) AS shift
        FROM middle m LEFT JOIN restarted r ON r.run = m.run AND r.step_name = m.step_name
            AND r.host = m.reference AND r.step_num = m.step_num
        GROUP BY ALL
    )
    SELECT * REPLACE (shift - min(shift) OVER (PARTITION BY run, step_name) AS shift) FROM nearest
"""


STEP_JOINS: Table[Any] = Table(
    name="step_joins",
    version=1,
    row="A kind of step on a host, and how it fits in with the rest of its run",
    columns=[],
    build=lambda _: (),
    view=f"""
        SELECT run, host, step_name, coalesce(shift, 0) AS shift, main_kind
        FROM (SELECT DISTINCT run, host, step_name FROM {_EVERY_STEP})
        LEFT JOIN ({_SHIFTS}) USING (run, host, step_name) LEFT JOIN ({_MAIN_KINDS}) USING (run)
    """,
    view_columns=[
        Column("step_name", TEXT, "The kind. Null for rows of format 1."),
        Column("shift", INTEGER, "What is added to the host's numbers, if the job's start again"),
        Column("main_kind", TEXT, "The run's main kind"),
    ],
    is_helper=True,
)


def step_view(*tables: str, main_kind_only: bool = False, hidden: str = "") -> str:
    """The rows of some stored tables, with step numbers that agree between hosts."""
    rows = " UNION ALL ".join(f"FROM stored.{table}" for table in tables)
    is_main = "coalesce(own.step_name = main_kind, own.step_name IS NULL)"
    kind = f", coalesce(own.step_name, main_kind, 'step') AS step_name, {is_main} AS is_main_kind"
    return f"""
        SELECT own.* EXCLUDE (path, commit_id, step_name{hidden})
               REPLACE (step + coalesce(shift, 0) AS step)
               {"" if main_kind_only else kind}
        FROM ({rows}) AS own LEFT JOIN step_joins AS j
        ON own.run = j.run AND own.host = j.host AND own.step_name IS NOT DISTINCT FROM j.step_name
        {f"WHERE {is_main}" if main_kind_only else ""}
    """
