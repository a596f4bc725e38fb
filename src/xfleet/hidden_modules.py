"""Keeps a process of our own from importing what it never uses, which slows its start."""

import sys
from collections.abc import Iterable

_hidden: list[str] = []


class _Finder:
    """Not None in `sys.modules`, which Arrow's compiled code would take for the module."""

    def find_spec(self, name: str, *_: object) -> None:
        if name in _hidden:
            raise ModuleNotFoundError(f"xfleet does without {name}", name=name)


def hide(names: Iterable[str]) -> None:
    """From now on, they seem not to be installed."""
    if not _hidden:
        sys.meta_path.insert(0, _Finder())
    _hidden.extend(names)


def hidden() -> list[str]:
    return [*_hidden]
