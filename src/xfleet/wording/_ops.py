"""A finding about ops in words: which they are, what they cost, and how near their roofline."""

from xfleet import thresholds
from xfleet.analysis import Evidence
from xfleet.measures import VARYING
from xfleet.wording._phrases import cost_of, from_line, in_modules
from xfleet.words import code, listed, ms, scaled

_SHAPES_SHOWN = 3
_SUBJECTS = {
    "matmul": "matrix products",
    "convolution": "convolutions",
    "attention": "attention ops",
    "norm": "normalisations",
    "softmax": "softmax ops",
    "elementwise": "elementwise kernels",
    "fused": "kernels that `torch.compile` fused",
    "optimizer": "the optimizer's ops",
    "recomputation": "forward ops that checkpointing runs again",
    "unfused_attention": "the ops of attention that is not fused",
    "float32": "matrix ops in {math}",
    "misaligned": "matrix products with rows that are not aligned",
}


def op_text(reason: str, e: Evidence) -> str:
    subject = ops_called(e)
    is_one = e["subject"] == "op" if "subject" in e else e["ops"] == 1 or e["is_scope"]
    text = f"{subject[0].upper()}{subject[1:]} {'takes' if is_one else 'take'} {cost_of(e)}"
    # A kernel that is as fast as it can be may still be needless.
    may_be_healthy = reason in ("compute_bound", "memory_bound", "minor")
    return text + (
        _of_calls(e, is_one, may_be_healthy) if "subject" in e else _of_a_scope(e, may_be_healthy)
    )


def ops_called(e: Evidence) -> str:
    op = e["op"]
    if subject := e.get("subject"):
        if subject == "op":
            return f"the op {code(op['name'])}"
        name = _SUBJECTS[subject].format(math=op.get("math"))
        name = name if e["has_devices"] else name.replace("elementwise kernels", "elementwise ops")
        return f"some {name}" if e.get("is_part") else name
    place = f" in {code(e['scope'])}" if e["scope"] else ""
    if e["ops"] == 1:
        return f"the op {code(op['name'])}{place}"
    if e["is_scope"]:
        return f"the scope {code(e['scope'])}"
    origin = f"from {op['source']}" if "source" in op else "of one kind"
    return f"{e['ops']:,} ops {origin}{place}"


def _of_a_scope(e: Evidence, may_be_healthy: bool) -> str:
    op, text = e["op"], "."
    if e["ops"] > 1:
        origin = from_line(op) if e["is_scope"] else ""
        text += f" The costliest op there is {code(op['name'])} ({ms(op['ms'])}){origin}."
    elif "source" in op:
        text += f" It comes from {op['source']}."
    if "shapes" in op and e["share"] > thresholds.SMALLEST_FINDING:
        text += f" It works{_on_tensors(op)}."
    return text + _rate(op, True, may_be_healthy and 2 * op["ms"] > e["cost_ms"])


def _of_calls(e: Evidence, is_one: bool, may_be_healthy: bool) -> str:
    op, whose = e["op"], "the GPU's" if e["has_devices"] else "all"
    text = f". That is {e['compute_share']:.0%} of {whose} compute time."
    if len(e["modules"]) > 1:
        modules = [f"{code(each['module_class'])} ({ms(each['ms'])})" for each in e["modules"]]
        text += f" The modules with most of that are {listed(modules)}."
    text += _rate(e["rate"], is_one, may_be_healthy)
    if "fusable_share" in e:
        text += f" {e['fusable_share']:.0%} of their time is in runs of memory-bound ops."
    if "layout_ms" in e:
        text += f" {ms(e['layout_ms'])} of that only changes the layout of their tensors."
    details = f"{_on_tensors(op)}{in_modules(op)}{from_line(op)}"
    if is_one and e["ops"] > 1:
        text += f" Its costliest call takes {ms(op['ms'])}{details}."
    elif not is_one:
        in_phase = " of the backward pass" if op.get("phase") == "backward" else ""
        text += f" The costliest is {code(op['name'])}{in_phase} ({ms(op['ms'])}){details}."
    elif details:
        text += f" It runs{details}."
    if "odd_size" in e:
        text += f" Its rows of {e['odd_size']} keep it off the fastest kernels."
    return text


def _rate(rate: Evidence, is_one: bool, may_be_healthy: bool) -> str:
    it, verb = ("It", "is") if is_one else ("They", "are")
    is_matrix = "flops_per_second" in rate and ("math" in rate or "efficiency" not in rate)
    runs = f"{it} run{'s' * is_one} at {scaled(rate.get('flops_per_second', 0), 'FLOP/s')}"
    if "efficiency" not in rate:
        return f" {runs}." if is_matrix else ""
    efficiency, bound = rate["efficiency"], rate["bound"]
    peak = "bandwidth" if bound == "memory" else f"{rate.get('math', '')} peak".strip()
    state = f"{bound}-bound" if efficiency > thresholds.NEAR_ITS_PEAK else "far from the roofline"
    text = f" {f'{runs}, and' if is_matrix else it} {verb} {state}, "
    text += f"at {efficiency:.0%} of the device's {peak}"
    if efficiency > 1:
        text += (
            ", since caches help"
            if bound == "memory"
            else ", as a boosted clock or a faster method allows"
        )
    is_healthy = may_be_healthy and efficiency >= thresholds.HEALTHY
    return f"{text}.{' That is healthy.' * is_healthy}"


def _on_tensors(op: Evidence) -> str:
    """As in " on bfloat16 [8, 512] and [512, 64]"."""
    if not (shapes := op.get("shapes")):
        return ""
    dtype = op.get("dtype", "")
    if shapes == VARYING:
        return f" on {dtype or 'tensors'} of varying shapes"
    shown = [*shapes[:_SHAPES_SHOWN], "others"] if shapes[_SHAPES_SHOWN:] else shapes
    return f" on {dtype} {listed(shown)}".replace("  ", " ")
