"""The values of flags, as people type them."""

import re
from argparse import ArgumentTypeError
from decimal import Decimal, InvalidOperation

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
        raise ArgumentTypeError(f"{text} may or may not mean thousands: write it with no point")
    if (value := _decimal(text)) % 1:
        raise ArgumentTypeError(f"{text} is not a whole number")
    return int(value)
