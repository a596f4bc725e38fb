"""Numbers and lists as they go in sentences."""

from collections.abc import Sequence

_LISTED = 4


def ms(milliseconds: float) -> str:
    places = 0 if milliseconds >= 1000 else 1 if milliseconds >= 10 else 2
    return f"{milliseconds:,.{places}f} ms" if milliseconds >= 0.1 else f"{milliseconds:.2g} ms"


def scaled(amount: float, unit: str) -> str:
    """As in `5.37 GB`."""
    for prefix in ["", *"kMGTP"]:
        if amount < 999.5 or prefix == "P":
            break
        amount /= 1000
    return f"{amount:.3g} {prefix}{unit}"


def listed(items: Sequence[object]) -> str:
    """As in `a, b and c`. A long list is cut short."""
    names = [str(item) for item in items]
    if len(names) > _LISTED + 1:
        names[_LISTED:] = [f"{len(names) - _LISTED:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def code(name: str) -> str:
    """A name of the user's or the compiler's. A kernel's can run to thousands of letters."""
    return f"`{name}`" if len(name) <= 140 else f"`{name[:50]}...{name[-80:]}`"


def step_called(name: str) -> str:
    """As in "`train` step". Steps that nobody named are just called `step`."""
    return "step" if name == "step" else f"{code(name)} step"
