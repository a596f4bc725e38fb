"""Names, sentences and numbers as they go on the page."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise, zip_longest

from markupsafe import Markup, escape

from xfleet.words import ms as in_ms

_LONGEST = 4000
_UNITS = [("s", 1e3), ("ms", 1), ("µs", 1e-3), ("ns", 1e-6)]
_CODE = re.compile("`([^`]+)`")
_CUT = Markup('<span class="cut">{}</span>')
# Profiles come from other machines, so a home folder is known by its usual places. Some sites
# sort them by their first letter.
_HOME = re.compile(
    r"(?<![\w.~/)\]-])"  # Where a path begins, and not within a scope such as `jit(f)/home/dot`.
    r"(?:file://|\.\.?)?"
    r"(?:(?:/[^/\s]+){0,6}?/(?:\w*home[\w-]*|[Uu]sers|u)/(?:\w/)?[^/\s]+"
    r"|/root|[A-Za-z]:\\Users\\[^\\]+)"
    r"(?=[/\\])"
)

_Kept = tuple[tuple[int, int], ...]  # The stretches of a name that are shown.


def without_home(text: str) -> str:
    """A home folder tells who ran the job, and where. It becomes `~`."""
    if len(own := os.path.expanduser("~").rstrip("/")) > 1:
        text = re.sub(rf"(?<![\w.~/-]){re.escape(own)}(?=/)", "~", text)
    return _HOME.sub("~", text)


class Names:
    """Shortens the names of one column so that they still differ. The page keeps them whole."""

    def __init__(self, names: Iterable[str | None], width: int) -> None:
        shown = {without_home(name) for name in names if name}
        long = sorted(name for name in shown if len(name) > width)
        head, tail = width // 3, width - width // 3 - 1
        self._kept: dict[str, _Kept] = {n: ((0, head), (len(n) - tail, len(n))) for n in long}
        alike = self._alike()
        for pair in pairwise(alike):
            if (at := _first_difference(*pair)) >= head:
                for name in pair:
                    self._kept[name] += ((max(at - head // 2, 0), at + head),)
        for name in self._alike():
            del self._kept[name]

    def __call__(self, name: str | None) -> Markup:
        if (name := without_home(name or "")) not in self._kept:
            return escape(name)
        pieces = (text if is_shown else _CUT.format(text) for text, is_shown in self._pieces(name))
        return Markup('<span class="name" tabindex="0">{}</span>').format(Markup().join(pieces))

    def _pieces(self, name: str) -> Iterable[tuple[str, bool]]:
        done = 0
        for start, end in sorted(self._kept[name]):
            if start > done:
                yield _bounded(name[done:start]), False
            yield name[max(start, done) : end], True
            done = max(done, end)

    def _alike(self) -> list[str]:
        shown = {n: "".join(t if s else "…" for t, s in self._pieces(n)) for n in self._kept}
        counts = Counter(shown.values())
        return [name for name, text in shown.items() if counts[text] > 1]


def prose(text: str) -> Markup:
    """The backticks stay, unseen, so that a copy reads as it does in a terminal."""
    tick = '<span class="tick">`</span>'
    escaped = str(escape(_bounded(without_home(text))))
    return Markup(_CODE.sub(rf"<code>{tick}\1{tick}</code>", escaped))


def number(value: float | None, places: int = 0) -> str:
    """Blank if it is not known."""
    return "" if value is None else f"{value:z,.{places}f}"


def unit_for(ms: float) -> tuple[str, float]:
    """The one in which that has one to three digits, and its size in milliseconds."""
    return next((unit for unit in _UNITS if abs(ms) >= unit[1]), _UNITS[-1])


def duration(ms: float) -> str:
    """In milliseconds, like the findings, unless it is tiny."""
    unit, size = unit_for(ms) if 0 < abs(ms) < 0.01 else ("ms", 1)
    return "-" * (ms < 0) + in_ms(abs(ms) / size).replace("ms", unit)


def percent(share: float | None) -> str:
    if share is None:
        return ""
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.{int(share < 0.0995)}%}"


def _first_difference(one: str, other: str) -> int:
    return next(at for at, (a, b) in enumerate(zip_longest(one, other)) if a != b)


def _bounded(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"
