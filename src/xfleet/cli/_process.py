"""The command as a process of its own, which may take liberties that a library may not."""

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from xfleet import heap
from xfleet.cli import _beam, _main
from xfleet.hidden_modules import hide


def main() -> NoReturn:
    _beam.owns_the_process = True
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # As from a service manager.
    # Importing Beam makes 200,000 objects, none of them garbage.
    gc.set_threshold(300_000)
    sys.setswitchinterval(0.0005)  # A worker back from the kernel soon has the GIL again.
    # NumPy's idle BLAS threads spin, and Arrow's own allocator holds on to what it frees.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    heap.tune()
    # Arrow, DuckDB and Beam import these if they are installed, which takes most of a second.
    hide(["pandas", "IPython"])
    status = _main.main()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    # Taking Beam apart is slow, and after a failure its threads may never end.
    os._exit(status)
