"""Converts one profile in this process, and prints the seconds it took.

python -m benchmarks.convert xfleet|xprof PROFILE TRACE [THREADS]
"""

import gc
import sys
import time
from pathlib import Path


def with_xfleet(profile: str, trace: str, threads: str) -> float:
    from xfleet.readers import ProfileFile
    from xfleet.storage import Storage
    from xfleet.trace import TraceOptions, convert_profile

    gc.collect()  # What the imports have left is no part of it.
    began = time.perf_counter()
    decoded = ProfileFile(Storage(), profile, Path(profile).stat().st_size).read(int(threads))
    traces = convert_profile(decoded, TraceOptions(max_events=0))
    with open(trace, "wb") as file:
        traces.write(file, threads=int(threads))
    return time.perf_counter() - began


def with_xprof(profile: str, trace: str) -> float:
    from xprof.convert.raw_to_tool_data import xspace_to_tool_data

    began = time.perf_counter()
    text, _ = xspace_to_tool_data([profile], "trace_viewer", {"use_saved_result": False})
    Path(trace).write_text(text)
    return time.perf_counter() - began


if __name__ == "__main__":
    print({"xfleet": with_xfleet, "xprof": with_xprof}[sys.argv[1]](*sys.argv[2:]))
