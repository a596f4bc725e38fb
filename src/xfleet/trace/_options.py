"""The settings of a trace."""

from dataclasses import dataclass
from typing import Literal

from xfleet import UsageError

Format = Literal["json", "proto", "perfetto"]
FORMATS = ("json", "proto", "perfetto")
TRIMS = ("earliest", "longest", "split")


@dataclass(frozen=True, kw_only=True)
class TraceOptions:
    """Which events a trace holds, and how it is written. docs/traces.md explains each."""

    format: Format = "json"
    planes: str = "all"
    max_events: int = 1_000_000
    trim: Literal["earliest", "longest", "split"] = "earliest"
    window_ps: tuple[int | None, int | None] = (None, None)
    """A start and an end. None leaves that side open."""
    steps: tuple[tuple[int | None, int | None], ...] = ()
    """Ranges of step numbers, with both ends included."""
    spread_overlaps: bool = False

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise UsageError(f"format is {self.format!r}, not one of {', '.join(FORMATS)}")
        if self.trim not in TRIMS:
            raise UsageError(f"trim is {self.trim!r}, not one of {', '.join(TRIMS)}")
        if self.max_events < 0:
            raise UsageError("max_events cannot be negative; 0 keeps every event")
        for first, last in (self.window_ps, *self.steps):
            if first is not None and last is not None and first > last:
                raise UsageError("a time window or step range ends before it starts")
