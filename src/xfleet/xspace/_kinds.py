"""The kinds of event on a plane. Planes that run one program share them, and all that follows."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Value = int | float | str | bytes

_EVENTS_AT_A_TIME = 1 << 16


class Signature(NamedTuple):
    """What the events of one kind have in common, apart from their metadata."""

    key: int
    stats: tuple[str | None, ...]  # In wire order. None for a stat with no value.
    labels: Mapping[str, Value]
    occurrences: int | None  # Set on an aggregate, which has no start.


class Kind(msgspec.Struct, frozen=True, gc=False):
    """Not a tuple, which is slower to make and has the garbage collector visit it."""

    name: str
    display_name: str
    constants: Mapping[str, Value]  # The stats on the metadata. Kinds may share them.
    signature: Signature

    def label(self, name: str) -> Value | None:
        return self.signature.labels.get(name, self.constants.get(name))


class Kinds(list[Kind]):
    """Never changed, since other planes and threads may have it too."""

    def __init__(self, kinds: Iterable[Kind] = ()) -> None:
        super().__init__(kinds)
        self._worked_out: dict[Hashable, tuple[object, Any]] = {}

    def once(self, name: Hashable, work_out: Callable[[], T], given: object = None) -> T:
        """Reuses the last result of that name, if it was `given` the same besides these kinds."""
        known = self._worked_out.get(name)
        if known is None or known[0] != given:
            known = self._worked_out[name] = given, work_out()
        result: T = known[1]
        return result

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset([kind.name for kind in self])

    @cached_property
    def alike(self) -> tuple[list[Kind], NDArray[np.intp]]:
        """One of each group that differ only in their names, and the group of each kind."""
        numbers: dict[tuple[int, int], int] = {}
        keys = ((id(kind.constants), id(kind.signature)) for kind in self)
        group = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.intp)
        return [self[at] for at in np.unique(group, return_index=True)[1].tolist()], group

    @cached_property
    def text_sizes(self) -> NDArray[np.int64]:
        """The letters in the names and the shared stats of each."""
        examples, group = self.alike
        shared = [_letters(k.constants) + _letters(k.signature.labels) for k in examples]
        own = [len(kind.name) + len(kind.display_name) for kind in self]
        return np.array(shared, np.int64)[group] + np.array(own, np.int64)

    @cached_property
    def repeated_stats(self) -> set[str | None]:
        """Those that some event has more than once."""
        forms = {kind.signature.stats for kind in self.alike[0]}
        return {name for form in forms for name, count in Counter(form).items() if count > 1}

    def shortened(self, most: int) -> "Kinds":
        """With no stat longer than that."""

        def cut(stats: Mapping[str, Value]) -> dict[str, Value]:
            return {k: v[:most] if isinstance(v, str) else v for k, v in stats.items()}

        def shorten(kind: Kind) -> Kind:
            signature = kind.signature._replace(labels=cut(kind.signature.labels))
            return Kind(kind.name[:most], kind.display_name[:most], cut(kind.constants), signature)

        return Kinds(map(shorten, self))


def renumber(kind: NDArray[np.int32], numbers: NDArray[np.int32]) -> None:
    """Gives each event's kind its new number, in place. NumPy would copy them all in 64 bits."""
    for at in range(0, len(kind), _EVENTS_AT_A_TIME):
        some = kind[at : at + _EVENTS_AT_A_TIME]
        numbers.take(some, out=some, mode="clip")


def _letters(stats: Mapping[str, Value]) -> int:
    if not stats:
        return 0
    return sum([len(k) + (len(v) if isinstance(v, str) else 0) for k, v in stats.items()])
