"""A local worker process: Beam's own, except that it never outlives its launcher."""

import os
import signal
import sys
import threading
import time


def _exit_with(launcher: int) -> None:
    while os.getppid() == launcher:
        time.sleep(0.1)
    os._exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The launcher answers Ctrl-C for us all.
    threading.Thread(target=_exit_with, args=[os.getppid()], daemon=True).start()

    from apache_beam.runners.worker import sdk_worker_main

    sdk_worker_main.main(sys.argv)
