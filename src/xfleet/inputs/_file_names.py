"""What the name of a file, and of the folders above it, says about it."""

import posixpath
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from xfleet.inputs._input import NODE_FILE, PROFILE
from xfleet.readers import is_named_json

TIME_FORMAT = "%Y_%m_%d_%H_%M_%S"

# Of one capture in several formats, the first of these is read.
_SUFFIXES = (".xplane.pb", ".xplane.riegeli", ".trace.json")
_PROFILE_ENDING = re.compile(
    r"(?P<suffix>\.(xplane\.pb|xplane\.riegeli|(pt\.)?trace\.json|json))"
    r"(?P<shard>(-\d+-of-\d+)?)(\.gz)?\Z"
)
_SIDE_FILE = re.compile(r"^\._|\.(txt|md|log|csv|zip|tar|tgz|tar\.gz|tmp)$")
_EPOCH_AT_END = re.compile(r"\.(\d{10})(\d{3}|\d{6}|\d{9})$")
_BELOW_A_RANK = re.compile(
    r"(?P<parent>.*)/rank[-_]?(?P<rank>\d+)(/plugins/profile)?(/(?P<time>\d{4}([-_]\d\d){5}))?",
    re.DOTALL | re.IGNORECASE,
)


class RankFolder(NamedTuple):
    parent: str
    rank: str
    """As in `rank2`."""
    time: str | None


def kind_of(path: str) -> str | None:
    """For JSON this is only a guess: see `must_prove_itself`."""
    name = posixpath.basename(path)
    if _SIDE_FILE.search(name):
        return None
    if _PROFILE_ENDING.search(name):  # Also `node_defs.json`, which is then found to be no trace.
        return PROFILE
    return NODE_FILE if name.startswith("node_defs") else None


def must_prove_itself(path: str) -> bool:
    """Whether only its contents can show that it is a trace."""
    return is_named_json(path) and not path.endswith((".pt.trace.json", ".pt.trace.json.gz"))


def host_in(path: str) -> str:
    return _without_ending(posixpath.basename(path))


def without_time(host: str) -> tuple[str, float | None]:
    """PyTorch ends a file's name with the time of its capture."""
    found = _EPOCH_AT_END.search(host)
    return (host[: found.start()], float(f"{found[1]}.{found[2]}")) if found else (host, None)


def capture_and_preference(path: str) -> tuple[str, int] | None:
    """What its twins in other formats have in common with it, and its place among them."""
    found = _PROFILE_ENDING.search(path)
    if not found or found["suffix"] not in _SUFFIXES:
        return None
    return _without_ending(path), _SUFFIXES.index(found["suffix"])


def rank_folder_of(path: str) -> RankFolder | None:
    found = _BELOW_A_RANK.fullmatch(posixpath.dirname(path))
    return found and RankFolder(found["parent"], f"rank{int(found['rank'])}", found["time"])


def seconds_of(time: str | None) -> float | None:
    """For the name of a capture's folder. It is in local time, so only differences mean much."""
    with suppress(ValueError):
        parsed = datetime.strptime((time or "").replace("-", "_"), TIME_FORMAT)
        return parsed.replace(tzinfo=UTC).timestamp()
    return None


def _without_ending(path: str) -> str:
    return _PROFILE_ENDING.sub(r"\g<shard>", path)
