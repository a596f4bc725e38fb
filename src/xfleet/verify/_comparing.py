"""Whether two runs gave the same."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from xfleet.graph import Array
from xfleet.verify._checks import Check

Outcome = Mapping[str, Array] | str  # The outputs and the variables that changed, or an error.

# Folding Rsqrt changes last bits, and a deep network makes more of that.
TOLERANCE = 1e-4


def judge(key: str, expected: Sequence[Outcome], actual: Sequence[Outcome]) -> Check:
    """Of the outcomes of the original and of the copy, on the same inputs."""
    if not expected:
        return Check(key, "not verified", "its inputs are ragged, or too large to generate")
    ran = [(a, b) for a, b in zip(expected, actual, strict=True) if not isinstance(a, str)]
    if not ran:
        why = "the original fails on generated inputs (--input_shape sets their shapes)"
        return Check(key, "not verified", f"{why}: {expected[0]}")
    worst = 0.0
    for one, other in ran:
        if isinstance(other, str):
            return Check(key, "differs", f"only the transformed model fails: {other}")
        for name in sorted({*one, *other}):
            if (gap := _gap(one.get(name), other.get(name))) > TOLERANCE:
                how = "in its shape or values" if math.isinf(gap) else f"by {gap:.3g} of its size"
                return Check(key, "differs", f"{name} differs {how}")
            worst = max(worst, gap)
    if not any(_is_telling(value) for one, _ in ran for value in one.values()):
        return Check(key, "not verified", "the original gives no finite value on generated inputs")
    closeness = f"to {worst:.1g} of their size" if worst else "exactly"
    return Check(key, "equal", f"{closeness}, in {len(ran)} seeded runs{_caveat(ran)}")


def _gap(one: Array | None, other: Array | None) -> float:
    """The largest error, over that value plus a typical one. Infinite if past all excuse."""
    if one is None or other is None or (one.shape, one.dtype) != (other.shape, other.dtype):
        return math.inf
    if one.dtype.kind in "biuOS":
        return 0 if np.array_equal(one, other) else math.inf
    wide, other_wide = one.astype(np.complex128), other.astype(np.complex128)
    finite = np.isfinite(wide)
    is_odd_alike = np.array_equal(wide[~finite], other_wide[~finite], equal_nan=True)
    if not (is_odd_alike and np.isfinite(other_wide[finite]).all()):
        return math.inf
    sizes, errors = np.abs(wide[finite]), np.abs(wide[finite] - other_wide[finite])
    if not errors.any():
        return 0
    # Not the largest, nor a plain median: either may be a mask of -1e9.
    distinct = np.unique(sizes[sizes > 0])
    if not len(distinct):
        return math.inf
    return float((errors / (sizes + distinct[(len(distinct) - 1) // 2])).max())


def _is_telling(value: Array) -> bool:
    is_text = value.dtype.kind in "OS"
    return bool(value.size and (is_text or np.isfinite(value.astype(complex)).any()))


def _caveat(ran: Sequence[tuple[Mapping[str, Array], Outcome]]) -> str:
    """A network with no training may give the same for any input, and that shows little."""
    (one, _), *others = ran
    is_flat = bool(others) and all(
        _gap(value, others[0][0].get(name)) <= TOLERANCE for name, value in one.items()
    )
    return "; but its outputs did not vary, so this is weak evidence" if is_flat else ""
