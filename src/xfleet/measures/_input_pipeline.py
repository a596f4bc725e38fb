"""TensorFlow's ops that prepare input. They look just like those of the model."""

import numpy as np

from xfleet.measures._intervals import Intervals
from xfleet.xspace import Mask, Plane


def kinds_in_tf_data(host: Plane) -> Mask:
    """Those that run mostly on tf.data's threads, in an iterator, or for one of its functions."""
    names = [kind.name for kind in host.kinds]
    is_iterator = np.array([name.startswith("Iterator::") for name in names], bool)
    if not is_iterator.any():
        return is_iterator
    is_call = np.array([name.startswith("InstantiatedCapturedFunction::") for name in names])
    is_executor = np.array([name == "ExecutorState::Process" for name in names])
    calls = host.integers("id", np.flatnonzero(is_call[host.kind]), -1)

    inside = np.zeros(len(names), np.int64)
    for line in host.lines:
        start, kind = host.start_ps[line.rows], host.kind[line.rows]
        if not line.name.startswith("tf_data"):
            holds = is_iterator[kind]
            executors = np.flatnonzero(is_executor[kind])
            holds[executors] = np.isin(host.integers("id", executors + line.rows.start, -2), calls)
            spans = Intervals.of(start[holds], (start + host.duration_ps[line.rows])[holds])
            kind = kind[spans.within(start, start + 1) > 0]
        inside += np.bincount(kind, minlength=len(names))
    is_mostly: Mask = 2 * inside > np.bincount(host.kind, minlength=len(names))
    return is_mostly
