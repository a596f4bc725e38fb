"""Makes Beam behave like part of a command."""

import logging
import os
import threading
import warnings

from xfleet.cli._console import Exit, say


def quiet_beam() -> None:
    """Beam logs a failure with its traceback, and then raises it. We report it once."""
    if os.environ.get("XFLEET_DEBUG"):
        logging.basicConfig(level=logging.INFO)
        return
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    logging.getLogger().addHandler(logging.NullHandler())
    warnings.simplefilter("ignore")


def fail_when_a_worker_dies() -> None:
    """Beam would wait for it for ever."""

    def hook(failure: threading.ExceptHookArgs) -> None:
        if failure.thread and failure.thread.name == "run_worker":
            say(
                f"xfleet: a worker died, perhaps for lack of memory ({failure.exc_value}). "
                "Run the job again to go on from here; --direct_num_workers=1 needs the least."
            )
            os._exit(Exit.FAILED)
        if os.environ.get("XFLEET_DEBUG"):
            threading.__excepthook__(failure)

    threading.excepthook = hook
