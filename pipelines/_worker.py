"""A local worker process: Beam's own, except that it never outlives its job.

It is run as a script, so that it is on its lifeline before the slow imports begin. Its
arguments are the lifeline, and the modules that the launcher has hidden from Beam.
"""

import logging
import os
import select
import signal
import sys
import threading

from xfleet import heap
from xfleet.hidden_modules import hide


def _exit_when_closed(lifeline: str) -> None:
    try:
        pipe = os.open(lifeline, os.O_RDONLY | os.O_NONBLOCK)
        os.read(pipe, 1)  # Returns only if the job is gone already.
    except BlockingIOError:
        select.select([pipe], [], [])
    finally:
        os._exit(0)


if __name__ == "__main__":
    heap.tune()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The launcher answers Ctrl-C for us all.
    threading.Thread(target=_exit_when_closed, args=[sys.argv[1]], daemon=True).start()
    hide(sys.argv[2:])
    logging.getLogger().addHandler(logging.NullHandler())  # Beam passes its log to the launcher.
    if os.environ.get("XFLEET_DEBUG"):  # That way a traceback arrives as one escaped line.
        logging.getLogger("xfleet").addHandler(logging.StreamHandler())

    from apache_beam.runners.worker import sdk_worker_main

    sdk_worker_main.main([])
