"""The spans with which trainers and serving engines mark their steps. To add one, add its row."""

import re
from functools import lru_cache
from typing import NamedTuple

SERVING_PHASES = PREFILL, DECODE, MIXED = "prefill", "decode", "mixed"
NO_REQUESTS = "idle"  # Such a rank only keeps the others company.
UNKNOWN = -1

_N = r"\d{1,12}"
_SERVING = [
    # vLLM, plain and detailed.
    rf"execute_(\d+_)?context_(?P<prefills>{_N})\((sq)?(?P<prefill_tokens>{_N})"
    rf"(sk(?P<prefill_context>{_N}))?\w*\)"
    rf"_generation_(?P<decodes>{_N})\((sq)?(?P<decode_tokens>{_N})(sk(?P<decode_context>{_N}))?",
    # TensorRT-LLM.
    rf"\[Executor\] _forward_step( \d+)?: (?P<prefills>{_N}) ctx reqs, "
    rf"((?P<prefill_tokens>{_N}) ctx tokens, )?(?P<decodes>{_N}) gen reqs",
    # SGLang.
    rf"step\[(?P<mode>[A-Z_]+) bs=(?P<requests>{_N})(.*? toks=(?P<tokens>{_N}))?",
]
_SERVING_MARKS = [re.compile(pattern) for pattern in _SERVING]
# A draft is no step: it prepares the one that verifies it.
_SGLANG_MODES = {
    "EXTEND": PREFILL,
    "DECODE": DECODE,
    "VERIFY": DECODE,
    "TARGET_VERIFY": DECODE,
    "MIXED": MIXED,
    "IDLE": NO_REQUESTS,
}
_LIGHTNING = re.compile(
    r"\[pl\]\[profile\](run_(training)_batch|\[Strategy\]\w+\.(training|validation|test|predict)_step)"
)


class Mark(NamedTuple):
    """What the name of a span says of the step that it marks."""

    kind: str
    batch_size: int = UNKNOWN
    tokens: int = UNKNOWN
    context_tokens: int = UNKNOWN


@lru_cache(1 << 14)
def serving_mark(name: str) -> Mark | None:
    found = next(filter(None, (pattern.match(name) for pattern in _SERVING_MARKS)), None)
    if not found:
        return None
    fields = {key: value for key, value in found.groupdict().items() if value}
    mode = fields.pop("mode", None)
    counts = {key: int(value) for key, value in fields.items()}
    if mode:
        has_one_each = mode in ("DECODE", "IDLE")
        tokens = counts.get("tokens", counts["requests"] if has_one_each else UNKNOWN)
        kind = _SGLANG_MODES.get(mode)
        return Mark(kind, counts["requests"], tokens) if kind else None
    prefills, decodes = counts["prefills"], counts["decodes"]
    tokens = counts.get("prefill_tokens", 0) + counts.get("decode_tokens", decodes)
    is_counted = "prefill_tokens" in counts or not prefills
    kind = MIXED if prefills and decodes else PREFILL if prefills else DECODE
    context = counts.get("prefill_context", 0) + counts.get("decode_context", 0) or UNKNOWN
    mark = Mark(kind, prefills + decodes, tokens if is_counted else UNKNOWN, context)
    return mark if tokens or prefills else None


def lightning_mark(name: str) -> Mark | None:
    """Its `ProfilerStep` is no help: that begins between a forward and a backward pass."""
    found = _LIGHTNING.fullmatch(name)
    return Mark((found[2] or found[3]).replace("training", "train")) if found else None
