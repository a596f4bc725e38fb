"""Profiles as traces for Perfetto and TensorBoard."""

from xfleet.trace._convert import Traces, convert_profile
from xfleet.trace._options import TraceOptions

__all__ = ["TraceOptions", "Traces", "convert_profile"]
