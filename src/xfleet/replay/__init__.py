"""Runs recorded kernels again and again, to find those whose results differ."""

from xfleet.replay._options import ReplayOptions, Verdict
from xfleet.replay._sandbox import Replayer

__all__ = ["ReplayOptions", "Replayer", "Verdict"]
