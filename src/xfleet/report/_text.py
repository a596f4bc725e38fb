"""Names, sentences and numbers as they go on the page."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise, zip_longest

from markupsafe import Markup, escape

from xfleet.measures import WHOLE_CAPTURE
from xfleet.words import escaped, kernel_name, step_called
from xfleet.words import ms as in_ms

_LONGEST = 20_000
_CODE = re.compile("`([^`]+)`")
_NAME = Markup('<span class="name" role="button" tabindex="0">{}</span>')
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


def shown(text: str) -> str:
    """With its control characters escaped. A home folder tells who ran the job, and becomes `~`."""
    if len(own := os.path.expanduser("~").rstrip("/")) > 1:
        text = re.sub(rf"(?<![\w.~/-]){re.escape(own)}(?=/)", "~", text)
    return escaped(_HOME.sub("~", text))


class Names:
    """Shortens the names of one column so that they still differ. The page keeps them whole."""

    def __init__(self, names: Iterable[str | None], width: int) -> None:
        long = sorted(name for name in {*map(shown, filter(None, names))} if len(name) > width)
        self._kept = {name: _as_a_kernel(name) or _both_ends(name, width) for name in long}
        alike, head = self._alike(), width // 3
        for pair in pairwise(alike):
            at = _first_difference(*pair)
            for name in pair:
                self._kept[name] += ((max(at - head // 2, 0), at + head),)
        for name in self._alike():
            del self._kept[name]

    def __call__(self, name: str | None, unfolds: bool = True) -> Markup:
        if (name := shown(name or "")) not in self._kept:
            return escape(name)
        pieces = (text if is_shown else _CUT.format(text) for text, is_shown in self._pieces(name))
        return (_NAME if unfolds else Markup("{}")).format(Markup().join(pieces))

    def _pieces(self, name: str) -> Iterable[tuple[str, bool]]:
        done = 0
        for start, end in sorted(self._kept[name]):
            if start > done:
                yield _bounded(name[done:start]), False
            yield name[max(start, done) : end], True
            done = max(done, end)
        if name[done:]:
            yield _bounded(name[done:]), False

    def _alike(self) -> list[str]:
        seen = {n: "".join(t if s else "…" for t, s in self._pieces(n)) for n in self._kept}
        counts = Counter(seen.values())
        return [name for name, text in seen.items() if counts[text] > 1]


def _as_a_kernel(name: str) -> _Kept:
    """The words that a sentence calls it by, if it is a kernel."""
    if (short := kernel_name(name)) == name:
        return ()
    kept = [(0, 0)]
    for word in re.findall(r"[\w:]+", short):
        if (start := name.find(word, kept[-1][1])) < 0:
            return ()
        kept.append((start, start + len(word)))
    return tuple(kept)


def _both_ends(name: str, width: int) -> _Kept:
    """A path is cut at its slashes."""
    head, tail = width // 3, len(name) - (width - width // 3 - 1)
    head = name.rfind("/", 0, head) + 1 or head
    if (slash := name.find("/", tail, tail + width // 3)) >= 0:
        tail = slash
    return (0, head), (tail, len(name))


def prose(text: str) -> Markup:
    """The backticks stay, unseen, so that a copy reads as it does in a terminal."""
    tick = '<span class="tick">`</span>'
    return Markup(_CODE.sub(rf"<code>{tick}\1{tick}</code>", str(escape(_bounded(shown(text))))))


def step(name: str) -> Markup:
    """A kind of step, to follow "the"."""
    return prose("whole capture" if name == WHOLE_CAPTURE else step_called(name))


def number(value: float | None, places: int = 0) -> str:
    """Blank if it is not known."""
    return "" if value is None else f"{value:z,.{places}f}"


def duration(ms: float) -> str:
    """In milliseconds, like the findings, unless it is tiny."""
    unit, size = ("µs", 1e-3) if 0 < abs(ms) < 0.01 else ("ms", 1)
    return "-" * (ms < 0) + in_ms(abs(ms) / size).replace("ms", unit)


def percent(share: float | None) -> str:
    if share is None:
        return ""
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.{int(share < 0.0995)}%}"


def _first_difference(one: str, other: str) -> int:
    return next(at for at, (a, b) in enumerate(zip_longest(one, other)) if a != b)


def _bounded(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"
