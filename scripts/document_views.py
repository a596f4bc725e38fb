"""Writes docs/views.md from the specs of the tables. A test checks that it is current."""

from pathlib import Path

from xfleet.fleet import Fleet
from xfleet.results import all_tables

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/views.md"
OPENING = """\
# Views

These are what `xfleet sql` and `Fleet.sql` query. [Concepts](concepts.md) defines the terms, and
[Queries](queries.md) has examples. `make docs` writes this page from the specs of the tables.

- The views of profiles also have the columns `run` and `host`. Those of a whole run have `run`.
- Times in `_ps` are picoseconds, and count from the start of that host's capture.
- Null means unknown.
"""


def page() -> str:
    sections, any_folder = [OPENING], Fleet(ROOT / "tests/data/format-1")
    for table in (table for table in all_tables() if table.view):
        meanings = {name: meaning for name, _, meaning in [*table.view_columns, *table.columns]}
        names = any_folder.sql(f"FROM {table.name} LIMIT 0").column_names
        rows = "".join(f"| `{name}` | {meanings[name]} |\n" for name in names if name in meanings)
        sections.append(
            f"## {table.name}\n\n{table.row}.\n\n| Column | Meaning |\n| --- | --- |\n{rows}"
        )
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
