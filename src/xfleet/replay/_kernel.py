"""The process in which TensorFlow runs: lines of records in hex go in, and verdicts come out."""

import json
import math
import os
import re
import resource
import signal
import sys
from typing import Any

import numpy as np

from xfleet.graph import builtin_ops, tensorflow_error
from xfleet.nodes import recorded_inputs
from xfleet.protos.node_pb2 import NodeDef
from xfleet.replay._inputs import make_inputs
from xfleet.replay._options import ReplayOptions, Verdict
from xfleet.replay._screening import is_random

_MOST_MEMORY = 8 << 30
_START_SECONDS = 300
_FEWEST_THREADS = 4  # So that kernels race on a small machine too.
# Room for a gradient kernel's own use. Parts of it are never written.
_SCRATCH = re.compile(r"reserve|workspace")


def replay(tf: Any, node: NodeDef, options: ReplayOptions) -> Verdict:
    values = make_inputs(node, options.seed)
    dtypes = [tf.as_dtype(dtype) for dtype in recorded_inputs(node)[0]]
    with tf.Graph().as_default() as graph, tf.device(options.device):
        # Constants let TensorFlow work out the output's size before anything is allocated.
        inputs = [
            tf.constant(value, dtype)
            if value.size <= 10 and dtype.is_integer
            else tf.compat.v1.placeholder(dtype, value.shape)
            for value, dtype in zip(values, dtypes, strict=True)
        ]
        attrs = {
            name: tf.compat.v1.AttrValue.FromString(value.SerializeToString())
            for name, value in node.attr.items()
            if name == "_kernel" or not name.startswith("_")  # That label picks oneDNN's.
        }
        if is_random(node) and builtin_ops()[node.op].is_stateful:  # Op determinism wants a seed.
            attrs["seed"] = tf.compat.v1.AttrValue(i=1)
        operation = graph.create_op(node.op, inputs, attrs=attrs, name="kernel")
    if sum(each.shape.num_elements() or 0 for each in operation.outputs) > options.max_elements:
        return Verdict(
            "skipped", f"its outputs have over {options.max_elements:,} elements, the limit"
        )

    feeds = {t: v.astype(t.dtype.as_numpy_dtype) for t, v in zip(inputs, values, strict=True)}
    scratch = {
        i for i, arg in enumerate(operation.op_def.output_arg) if _is_unwritten(arg.name, node)
    }
    outputs = [
        output
        for index, output in enumerate(operation.outputs)
        if index not in scratch and output.dtype not in (tf.resource, tf.variant)
    ]
    threads = max(os.cpu_count() or 0, _FEWEST_THREADS)
    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=threads)
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.compat.v1.Session(graph=graph, config=config) as session:

        def run() -> Any:  # On copies, since some kernels write to their inputs.
            return session.run([outputs, operation], {t: v.copy() for t, v in feeds.items()})[0]

        first = run()
        if is_random(node):
            return Verdict("random")
        differences = [
            _difference(np.asarray(one), np.asarray(other))
            for _ in range(options.repeats - 1)
            for one, other in zip(first, run(), strict=True)
        ]
    found = [difference for difference in differences if difference is not None]
    return Verdict("nondeterministic", None, max(found)) if found else Verdict("deterministic")


def _is_unwritten(output: str, node: NodeDef) -> bool:
    """A decomposition that is asked for no vectors leaves those outputs as it finds them."""
    switches = (node.attr[name].b for name in ("compute_v", "compute_uv") if name in node.attr)
    return bool(_SCRATCH.search(output)) or (output in ("u", "v") and not all(switches))


def _difference(one: Any, other: Any) -> float | None:
    """None if they are the same to the last bit."""
    if one.shape != other.shape or one.dtype == object:
        return None if np.array_equal(one, other) else math.inf
    if one.tobytes() == other.tobytes():
        return None
    wide, other_wide = one.astype(np.complex128), other.astype(np.complex128)
    same = (wide == other_wide) | (np.isnan(wide) & np.isnan(other_wide))
    return float(
        np.nan_to_num(np.abs(wide - other_wide), nan=math.inf, posinf=math.inf).max(
            where=~same, initial=0
        )
    )


def serve(options: ReplayOptions) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # What a kernel prints must not pass for an answer.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The alarm ends a stuck process, even one whose parent has gone.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_START_SECONDS)
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # It would swap the recorded kernel for another.
    import tensorflow as tf

    if options.op_determinism:
        tf.config.experimental.enable_op_determinism()
    try:
        replay(tf, NodeDef(op="NoOp"), options)
    except Exception as error:
        print(
            json.dumps(
                f"TensorFlow cannot use the device {options.device}: {tensorflow_error(error)}"
            ),
            file=answers,
        )
        return
    if "GPU" not in options.device.upper():  # CUDA reserves far more than it uses.
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))
    signal.alarm(0)
    print("null", file=answers)
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_REAL, options.timeout_seconds)
        try:
            verdict = replay(tf, NodeDef.FromString(bytes.fromhex(line)), options)
        except Exception as error:
            verdict = Verdict("failed", tensorflow_error(error))
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(json.dumps(verdict), file=answers)


if __name__ == "__main__":
    serve(ReplayOptions(**json.loads(sys.argv[1])))
