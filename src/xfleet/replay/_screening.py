"""Which records may be run. They come from outside, so what is not known to be harmless is not."""

import math
import re

from xfleet.graph import builtin_ops
from xfleet.nodes import ENCODINGS, recorded_inputs
from xfleet.protos.node_pb2 import NodeDef

_RANDOM = re.compile(
    r"Random|TruncatedNormal|Multinomial|CandidateSampler|SampleDistorted|Fractional\w+Pool$"
)
_STATEFUL_BUT_HARMLESS = re.compile(
    r"VarHandleOp|CheckNumerics(V2)?|DeepCopy|GuaranteeConst|StatelessRandomGetAlg"
)
# Some of these are registered as having no state.
_REACHES_OUTSIDE = re.compile(
    r"PyFunc|Debug|ImmutableConst|Print|File|Dataset|Summary|Save|Restore|Load|Reader|Rpc|Remote"
    r"|Send|Recv|Collective|Nccl|Xla|TPU|Tpu|Infeed|Outfeed|Kafka|Sql|Callback|Skipgram"
)
_NAMES_A_PLACE = re.compile(r"file|path|url|dir|token|address|region|source|_spec|module")


def is_random(node: NodeDef) -> bool:
    signature = builtin_ops()[node.op]
    return bool(_RANDOM.search(node.op)) and any(attr.name == "seed" for attr in signature.attr)


def objection(node: NodeDef, max_elements: int) -> str | None:
    if node.op in ("_Arg", "_Retval", "_DeviceArg", "_DeviceRetval"):
        return "it only passes an argument or a result"
    if (signature := builtin_ops().get(node.op)) is None:
        return "it is not an op of TensorFlow's own"
    if _REACHES_OUTSIDE.search(node.op) or any(
        "func" in attr.type or ("string" in attr.type and _NAMES_A_PLACE.search(attr.name))
        for attr in signature.attr
    ):
        return "it could reach files, the network or other code"
    if signature.is_stateful and not (is_random(node) or _STATEFUL_BUT_HARMLESS.fullmatch(node.op)):
        return "it has state or side effects"

    dtypes, shapes = recorded_inputs(node)
    sizes = [[dim.size for dim in shape.dim] for shape in shapes]
    if len(sizes) != len(dtypes) or any(size < 0 for shape in sizes for size in shape):
        return "its inputs are not fully described"
    if any(dtype not in ENCODINGS for dtype in dtypes):
        return "it has an input that is not numeric"
    constants = [
        value.tensor.tensor_shape for value in node.attr.values() if value.HasField("tensor")
    ]
    sizes += [[dim.size for dim in shape.dim] for shape in constants]
    if sum(abs(math.prod(shape)) for shape in sizes) > max_elements:
        return f"its inputs have over {max_elements:,} elements, the limit"
    return None
