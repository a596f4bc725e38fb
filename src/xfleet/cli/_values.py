"""The values of flags, as people type them."""

import re
from argparse import ArgumentTypeError
from decimal import Decimal, InvalidOperation

_PICOSECONDS = {"s": 10**12, "ms": 10**9, "us": 10**6, "ns": 10**3, "ps": 1}
# `m` is left out: it could be minutes or months.
_SECONDS = {
    name: seconds
    for names, seconds in [
        ("s sec second", 1),
        ("min minute", 60),
        ("h hour", 3600),
        ("d day", 86400),
        ("w week", 7 * 86400),
    ]
    for name in names.split()
}
_STEP_RANGE = re.compile(r"(\d*)(?:(?::|-|\.\.)(\d*))?")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}\.\d{3}")


def _decimal(text: str) -> Decimal:
    try:
        value = Decimal(text)
    except InvalidOperation:
        hint = ": write it with no commas or spaces" if re.search(r"\d[,\s']+\d", text) else ""
        raise ArgumentTypeError(f"{text!r} is not a number{hint}") from None
    if not value.is_finite() or not 0 <= value < 1 << 63:
        raise ArgumentTypeError(f"{text} is negative or too large")
    return value


def count(text: str) -> int:
    """`1000000`, `1_000_000` or `1e6`."""
    if _AMBIGUOUS.fullmatch(text):
        raise ArgumentTypeError(
            f"{text} is ambiguous: write it with no decimal point or thousands separator"
        )
    if (value := _decimal(text)) % 1:
        raise ArgumentTypeError(f"{text} is not a whole number")
    return int(value)


def number(text: str) -> float:
    return float(_decimal(text))


def percent(text: str) -> float:
    return number(text.removesuffix("%"))


def tag(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (equals and key.strip()):
        raise ArgumentTypeError(f"{text} is not KEY=VALUE")
    return key.strip(), value.strip()


def named_factor(text: str) -> tuple[str, float]:
    """`load_batch=0.5`. A kernel's name may have an equals sign of its own."""
    name, equals, factor = text.rpartition("=")
    if not (equals and name.strip()):
        raise ArgumentTypeError(f"{text!r} is not NAME=FACTOR, as in load_batch=0.5")
    return name.strip(), number(factor)


def names(text: str) -> list[str]:
    """With commas between them, and perhaps in braces."""
    return [name for part in text.strip("{} ").split(",") if (name := part.strip())]


def age(text: str) -> float:
    """Seconds, from the likes of `30d`, `12h` or `2 weeks`."""
    found = re.fullmatch(r"(.*?)\s*([a-z]*)", text.strip().lower(), re.DOTALL)
    assert found
    if (unit := _SECONDS.get(found[2].removesuffix("s") or found[2])) is None:
        raise ArgumentTypeError(f"{text} needs a unit: s, min, h, d or w, as in 30d")
    return number(found[1]) * unit


def time_window(text: str) -> tuple[int | None, int | None]:
    start, colon, end = text.partition(":")
    if not colon:
        raise ArgumentTypeError(f"{text!r} is not FROM:TO, as in 1.5s:2s")
    return _picoseconds(start), _picoseconds(end)


def _picoseconds(text: str) -> int | None:
    if not (text := text.strip()):
        return None
    if not (found := re.fullmatch(r"(.*?)\s*([munp]?s)", text.replace("\N{MICRO SIGN}", "u"))):
        if _decimal(text):
            raise ArgumentTypeError(f"{text} needs a unit: s, ms, us, ns or ps")
        return 0
    return min(int(_decimal(found[1]) * _PICOSECONDS[found[2]]), 1 << 62)


def step_ranges(text: str) -> tuple[tuple[int | None, int | None], ...]:
    """`105`, `105:110` or `105-110`, or several with commas. An end may be left open."""
    ranges = []
    for part in text.split(","):
        found = _STEP_RANGE.fullmatch(part.strip())
        if not found or not any(found.groups()):
            raise ArgumentTypeError(f"{part!r} is not a step or a range of steps, as in 105:110")
        first, last = found[1], found[1] if found[2] is None else found[2]
        ranges.append((count(first) if first else None, count(last) if last else None))
    return tuple(ranges)


def named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    """`images=8,224,224,3`, or with `x` between the sizes. `?` or -1 leaves one unknown."""
    name, equals, sizes = text.rpartition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not NAME=DIMS, as in images=8,224,224,3")
    parts = filter(None, re.split(r"[x,\s]+", sizes.strip("[]() ")))
    return name, tuple(-1 if part in ("?", "-1", "None") else count(part) for part in parts)
