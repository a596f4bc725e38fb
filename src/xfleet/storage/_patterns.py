"""Globs, matched a name at a time, so that a search enters only the folders that can match."""

import glob
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

# How many of a pattern's parts a path may have used up. With `**` there are several answers.
Progress = frozenset[int]


@dataclass(frozen=True)
class Pattern:
    """The files below `root` that match `parts`, and all that are in the folders that do."""

    root: str  # Taken as it is, even if it has brackets.
    parts: Sequence[str] = ()
    wanted: Callable[[str], object] = bool  # Asked of each file's name, before it is looked at.

    @property
    def start(self) -> Progress:
        return self._past_double_stars([0])

    @property
    def prefix(self) -> str:
        """What every path that matches starts with."""
        first = self.parts[0] if self.parts else ""
        return f"{self.root}/{re.split(r'[*?[]', first)[0]}"

    def after(self, progress: Progress, name: str) -> Progress:
        """Empty if nothing at or below that name can match."""
        if self.is_matched(progress):
            return frozenset([len(self.parts)])
        return self._past_double_stars(
            used if self.parts[used] == "**" else used + 1
            for used in progress
            if self._fits(name, self.parts[used])
        )

    def is_matched(self, progress: Progress) -> bool:
        return len(self.parts) in progress

    def matches(self, path: str) -> bool:
        if not path.startswith(f"{self.root}/"):
            return False
        progress, names = self.start, path[len(self.root) + 1 :].split("/")
        for name in names:
            progress = self.after(progress, name)
        return self.is_matched(progress) and bool(self.wanted(names[-1]))

    def _fits(self, name: str, part: str) -> bool:
        # As in a shell, a wildcard passes over the hidden files of a disk.
        is_hidden = name.startswith(".") and not part.startswith(".") and "://" not in self.root
        return not is_hidden and fnmatchcase(name, part)

    def _past_double_stars(self, counts: Iterable[int]) -> Progress:
        progress = set(counts)
        for used, part in enumerate(self.parts):
            if part == "**" and used in progress:
                progress.add(used + 1)
        return frozenset(progress)


def split_glob(path: str, is_folder: Callable[[str], bool]) -> Pattern:
    """A name with a wildcard starts the pattern, unless a folder really has that name."""
    names = path.rstrip("/").split("/")
    for depth, name in enumerate(names):
        if glob.has_magic(name) and not is_folder("/".join(names[: depth + 1])):
            return Pattern("/".join(names[:depth]), tuple(names[depth:]))
    return Pattern("/".join(names))
