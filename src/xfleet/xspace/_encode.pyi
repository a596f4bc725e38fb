from typing import Any

import numpy as np
from numpy.typing import NDArray

_Integers = NDArray[np.int64]

class EventTable:
    tracks: dict[tuple[Any, Any], int]
    kinds: dict[tuple[str, ...], int]
    stat_ids: dict[str, int]
    zero_us: int | None
    unusable: int
    def columns(self) -> _Integers: ...
    def add_json(
        self,
        events: list[Any],
        constants: tuple[str, ...],
        link: str,
        renamed: dict[str, str],
        integers: set[str],
        from_first_event: bool,
    ) -> None: ...
    def encoded_stats(self, values: dict[str, Any]) -> bytes: ...
    def stats_of(self, row: int) -> bytes: ...
    def add_renumbered(
        self,
        line: memoryview,
        positions: _Integers,
        track: int,
        delay_ps: int,
        kinds: dict[int, int],
        stat_ids: dict[int, int],
    ) -> None: ...
    def encoded_events(self, rows: _Integers, extra: _Integers, extras: list[bytes]) -> bytes: ...

def innermost(start: _Integers, end: _Integers, times: _Integers) -> _Integers: ...
