"""The scopes that a user wrote, out of the names that a framework gives its ops."""

import re
from functools import lru_cache

_COMPILED = re.compile(r"\b(p?jit|pmap|xla_pmap|sharded_jit)\([^()]*\)")
_TRANSFORMED = re.compile(r"\b(jvp|transpose|vmap|remat\w*|checkpoint)\(|\)")
_CONTROL_FLOW = re.compile(r"(?<![^/])(while\w*/(body|cond)|cond/branch_\d+_fun)(?=/)")
_ADDED = re.compile(
    r"|while(_\d+)?|branch_\d+_fun|_\d+|checkpoint|rematted_computation|shard_map|closed_call"
    r"|core_call|custom_[jv][vj]p_call\w*"
)
# In JAX's names, these are the user's.
_ADDED_BY_TENSORFLOW = re.compile(
    r"cond(_\d+)?|then|else|gradient_tape|(gradients|\w+_grad|(Stateful)?PartitionedCall)(_\d+)?"
)


@lru_cache(1 << 16)
def scope_path(op_name: str | None) -> tuple[str, ...]:
    """`jit(step)/transpose(jvp(layer3))/attn/dot_general` is in `layer3` and `attn`.

    The forward and the backward pass of a layer get the same path, without the op itself.
    """
    name, jax_calls = _COMPILED.subn("", (op_name or "").partition(";")[0])
    name = re.sub(r"\[[^][]*\]", "", name)  # Older JAX adds the op's parameters.
    parts = [
        part
        for part in _CONTROL_FLOW.sub("", _TRANSFORMED.sub("", name)).split("/")[:-1]
        if not _ADDED.fullmatch(part) and (jax_calls or not _ADDED_BY_TENSORFLOW.fullmatch(part))
    ]
    # TensorFlow repeats the whole path for each loop and gradient that an op is in.
    starts = [at for at in range(len(parts) - 1) if parts[at : at + 2] == parts[:2]]
    return tuple(parts[max(starts, default=0) :])
