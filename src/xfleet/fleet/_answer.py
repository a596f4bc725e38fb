"""What the answers to questions do in a notebook."""

import dataclasses
from typing import TYPE_CHECKING, ClassVar

from xfleet import UsageError, XfleetError
from xfleet.words import listed

if TYPE_CHECKING:
    import pandas as pd


class Answer:
    """It displays as the report's cards, and its records convert to data frames."""

    _cards: ClassVar[str]  # The macro that draws it.
    _tables: ClassVar[tuple[tuple[str, type], ...]]  # Its lists of records, the main one first.

    def to_pandas(self, table: str | None = None) -> "pd.DataFrame":
        """Makes a data frame of one of its lists of records. It needs the `notebook` extra.

        Args:
            table: The name of the field that has the list. By default, `rows` or else `findings`.

        Returns:
            A row for each record, and a column for each of their fields.

        Raises:
            XfleetError: It has no such list, or pandas is not installed.
        """
        try:
            import pandas as pd
        except ImportError:
            raise XfleetError("a data frame needs xfleet's `notebook` extra: install it") from None
        kinds = dict(self._tables)
        if (table := table or next(iter(kinds))) not in kinds:
            raise UsageError(f"there is no table {table}; there are: {listed([*kinds])}")
        columns = [field.name for field in dataclasses.fields(kinds[table]) if field.repr]
        rows = [[getattr(record, name) for name in columns] for record in getattr(self, table)]
        return pd.DataFrame(rows, columns=columns)

    def _repr_html_(self) -> str:
        from xfleet.report import render_cards  # Its Jinja would slow every query's start.

        return render_cards(self._cards, self)
