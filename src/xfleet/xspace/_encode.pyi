from typing import Any

import numpy as np
from numpy.typing import NDArray

_Integers = NDArray[np.int64]

SPAN_BEGIN: int
SPAN_END: int

class EventTable:
    tracks: dict[tuple[Any, Any], int]
    kinds: dict[tuple[str, ...], int]
    stat_ids: dict[str, int]
    other_phases: dict[str, int]
    unusable: int
    def columns(self) -> _Integers: ...
    def add_json(
        self,
        events: list[Any],
        constants: tuple[str, ...],
        link: str,
        renamed: dict[str, str],
        integers: set[str],
        of_process: str,
    ) -> list[Any]: ...
    def retime(self, start: _Integers, duration: _Integers) -> None: ...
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

def encoded_columns(
    start: _Integers,
    duration: _Integers,
    title: NDArray[np.int32],
    link: _Integers,
    ids: _Integers,
    stats: list[bytes],
) -> bytes: ...
def encoded_entries(keys: _Integers, names: list[str], besides: list[bytes]) -> bytes: ...
def innermost(start: _Integers, end: _Integers, times: _Integers) -> _Integers: ...
