"""Profiles as traces for Perfetto and TensorBoard."""

from xfleet.trace._convert import (
    Traces,
    convert_profile,
    convert_within,
    dropped_by_viewer,
    processes_of,
    trimmed_stalls,
    why_refused,
)
from xfleet.trace._focus import Event, longest_event, with_thread_apart
from xfleet.trace._formats import write_trace
from xfleet.trace._guides import as_process
from xfleet.trace._options import Format, TraceOptions
from xfleet.trace._perfetto import opening_view
from xfleet.trace._processes import Process, side_by_side
from xfleet.trace._read import Window, read_traces
from xfleet.trace._select import windows_of_steps
from xfleet.trace._table import EVENTS, why_no_event_rows

__all__ = ["TraceOptions", "Traces", "convert_profile"]
