"""The settings of a trace."""

from dataclasses import dataclass
from typing import Literal

from xfleet import UsageError

Format = Literal["json", "proto", "perfetto"]
FORMATS = ("json", "proto", "perfetto")
TRIMS = ("earliest", "longest", "split")


@dataclass(frozen=True, kw_only=True)
class TraceOptions:
    """Which events a trace holds, and how it is written.

    Raises:
        UsageError: An option is invalid.
    """

    format: Format = "json"
    """`json`, `perfetto` (Perfetto's own format) or `proto` (TensorFlow's `Trace` message)."""
    planes: str = "all"
    """`all`, `tensorflow` (those that TensorFlow's converter keeps) or a glob on plane names."""
    max_events: int = 1_000_000
    """The most events in one trace file. 0 keeps all."""
    trim: Literal["earliest", "longest", "split"] = "earliest"
    """Past `max_events`: keep the `earliest` or the `longest`, or `split` into several files."""
    window_ps: tuple[int | None, int | None] = (None, None)
    """Keep the events that overlap this start and end. None leaves that side open."""
    steps: tuple[tuple[int | None, int | None], ...] = ()
    """Keep the events that overlap these ranges of step numbers. Both ends are included."""
    spread_overlaps: bool = False
    """Move events that partly overlap to extra threads, for Perfetto before v57."""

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
