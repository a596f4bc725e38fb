"""What the commands that run the real TensorFlow, in a process of its own, have in common."""

import importlib.util

from xfleet import XfleetError

_LONGEST_MESSAGE = 500


def require_tensorflow(purpose: str) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise XfleetError(f"{purpose} needs TensorFlow: install xfleet's `replay` extra")


def tensorflow_error(error: Exception) -> str:
    """The gist of it, on one line."""
    cause = error.__context__ if hasattr(error.__context__, "message") else error
    message = str(getattr(cause, "message", cause)).partition("[[")[0]
    return " ".join(message.split())[:_LONGEST_MESSAGE] or repr(error)
