"""Rows on their way to Arrow."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Columns = Mapping[str, Any]  # Lists, NumPy arrays or Arrow arrays, all of one length.


def labels(values: Sequence[str | None], indices: NDArray[np.integer]) -> pa.DictionaryArray:
    """`values[indices]`, without a copy of the text for each row."""
    return pa.array(values, pa.string()).dictionary_encode().take(indices)
