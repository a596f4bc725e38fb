"""Python's calls, as profilers record them, and whose code each one is."""

import posixpath
from typing import NamedTuple

from xfleet.measures import _names as names
from xfleet.measures._sweep import SpanType


class Frame(NamedTuple):
    source: str
    """As `file:line`."""
    function: str
    type: SpanType
    """PYTHON for the user's, RUNTIME for a framework's, and MARKER for what may call either."""


def frame_of(name: str) -> Frame | None:
    """None if that is not the name of a call."""
    if found := names.PYTHON_FRAME.fullmatch(name):
        file, line, function = found.groups()
        return Frame(f"{file}.py:{line}", function, _type_by_file(file, function))
    if found := names.PYTORCH_FRAME.fullmatch(name):
        path, line, function = found.groups()
        with_slashes = path.replace("\\", "/")
        is_wrapper = names.PYTORCH_WRAPPER_PATH.search(with_slashes) or (
            posixpath.basename(with_slashes) in names.WRAPPER_FILES
        )
        span_type = SpanType.MARKER if is_wrapper else SpanType.PYTHON
        return Frame(f"{path}.py:{line}", function, span_type)
    return None


def _type_by_file(file: str, function: str) -> SpanType:
    if file in names.WRAPPER_FILES:
        return SpanType.MARKER
    is_users = file not in names.FRAMEWORK_FILES or (
        file in names.COMMON_FILES
        and (names.INPUT_WORD.search(function) or names.CHECKPOINT_WORD.search(function))
    )
    return SpanType.PYTHON if is_users else SpanType.RUNTIME
