"""A table for people to read. It fits its width, and says what it has cut to do so."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from xfleet.cli._console import say
from xfleet.words import kernel_name, listed

_GAP = "  "
_NARROWEST_TEXT = 24
_NUMBERS_KEPT = 3


@dataclass(eq=False)
class _Column:
    title: str
    cells: list[str]
    is_numeric: bool

    @cached_property
    def width(self) -> int:
        return max(map(len, [self.title, *self.cells]))

    def width_within(self, longest_text: int) -> int:
        return (
            self.width if self.is_numeric else max(min(self.width, longest_text), len(self.title))
        )


def print_table(
    titles: list[str], rows: Sequence[Sequence[float | str]], width: int | None
) -> None:
    """With no `width`, nothing is cut."""
    if not rows:
        return
    columns = [
        _Column(title, [*map(_text, values)], any(not isinstance(v, str) for v in values))
        for title, values in zip(titles, zip(*rows, strict=True), strict=True)
    ]
    shown, longest = _fitted(columns, width) if width else (columns, _longest(columns))
    for line in zip(*(_lines(each, each.width_within(longest)) for each in shown), strict=True):
        print(_GAP.join(line).rstrip())

    cuts = ["long names are cut"] if any(c.width_within(longest) < c.width for c in shown) else []
    if left_out := [each.title for each in columns if each not in shown and any(each.cells)]:
        cuts.append(f"{listed(left_out)} {'are' if left_out[1:] else 'is'} left out")
    if cuts:
        say(f"To fit {width} columns, {', and '.join(cuts)}. --format csv or json has it all.")


def _text(value: float | str) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if abs(value) >= 0.1 else f"{value:.3g}"
    return str(value)


def _longest(columns: Sequence[_Column]) -> int:
    return max(each.width for each in columns)


def _fitted(columns: Sequence[_Column], width: int) -> tuple[list[_Column], int]:
    """The columns that there is room for, and the longest that a text in them may be."""
    shown = list(columns)

    def fits(longest_text: int) -> bool:
        return sum(c.width_within(longest_text) + len(_GAP) for c in shown) - len(_GAP) <= width

    if not fits(_longest(shown)):
        shown = [each for each in shown if any(each.cells)] or shown
    spare = _by_importance(shown)
    while len(shown) > 1 and not fits(_NARROWEST_TEXT):
        shown.remove(spare.pop())
    return shown, next((n for n in range(min(_longest(shown), width), 0, -1) if fits(n)), 1)


def _by_importance(columns: Sequence[_Column]) -> list[_Column]:
    """The text that best tells the rows apart, the first few numbers, and the rest in order."""
    varying = [each for each in columns if len(set(each.cells)) > 1 or not each.cells[1:]]
    texts = sorted((c for c in varying if not c.is_numeric), key=lambda c: -len(set(c.cells)))
    numbers = [each for each in varying if each.is_numeric]
    return [*dict.fromkeys([*texts[:1], *numbers[:_NUMBERS_KEPT], *varying, *columns])]


def _lines(column: _Column, width: int) -> list[str]:
    pad = str.rjust if column.is_numeric else str.ljust
    texts = [column.title, "-" * width, *(_within(cell, width) for cell in column.cells)]
    return [pad(text, width) for text in texts]


def _within(text: str, width: int) -> str:
    """Names tend to differ at both ends, and a kernel's in neither."""
    if len(text) > width and len(text := kernel_name(text)) > width:
        head = width // 2
        return f"{text[:head]}…{text[len(text) - (width - head - 1) :]}"
    return text
