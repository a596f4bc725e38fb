"""The table of nodes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, count

import numpy as np
import pyarrow as pa

from xfleet.nodes._distinct import Sightings
from xfleet.tables import BYTES, INTEGER, TEXT, TEXTS, Column, Columns, Table


def _columns(files: Sequence[Sightings]) -> Iterator[Columns]:
    """Files mostly repeat each other's nodes, so each is handed to Arrow once."""
    numbers: dict[tuple[object, ...], int] = defaultdict(count().__next__)
    described = chain.from_iterable(file.descriptions for file in files)
    node = np.fromiter(map(numbers.__getitem__, described), np.int32)
    if not numbers:
        return
    fields = zip(NODES.columns, zip(*numbers, strict=True), strict=False)
    source = np.repeat(np.arange(len(files)), [len(file.occurrences) for file in files])
    yield {
        **{column.name: pa.array(values, column.type).take(node) for column, values in fields},
        "devices": pa.array([file.devices for file in files], TEXTS).take(source),
        "occurrences": np.fromiter(chain.from_iterable(f.occurrences for f in files), np.int64),
    }


# Each file has its own rows; the view adds them up.
NODES: Table[Sequence[Sightings]] = Table(
    name="nodes",
    version=1,
    row="A distinct node",
    columns=[
        Column("hash", TEXT, "The same for two nodes that TensorFlow holds equal"),
        Column("op", TEXT, "Its op type"),
        Column("input_shapes", TEXTS, "As recorded"),
        Column("input_dtypes", TEXTS, "As recorded"),
        Column("record", BYTES, "The serialized NodeDef"),
        Column("devices", TEXTS, "Where it ran, going by the names of its files"),
        Column("occurrences", INTEGER, "How many records there were of it"),
    ],
    build=_columns,
    view="""
        SELECT hash, min(op) AS op, sum(occurrences)::BIGINT AS occurrences,
               min(input_shapes) AS input_shapes, min(input_dtypes) AS input_dtypes,
               list_sort(list_distinct(flatten(list(DISTINCT devices)))) AS devices
        FROM {rows} GROUP BY hash
    """,
)
