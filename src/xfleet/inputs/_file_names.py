"""What the name of a file, and of the folders above it, says about it."""

import posixpath
import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from xfleet.inputs._input import ARCHIVE, NODE_FILE, PROFILE
from xfleet.readers import is_named_json, plain_name
from xfleet.storage import whole_file

TIME_FORMAT = "%Y_%m_%d_%H_%M_%S"

# Of one capture in several formats, the first of these is read.
_SUFFIXES = (".xplane.pb", ".xplane.riegeli", ".trace.json")
_NSIGHT_SUFFIXES = (".sqlite", ".nsys-rep", ".qdrep")
_DATABASE = re.compile(r"\.(sqlite3?|db)(\.gz)?\Z")
_PROFILE_ENDING = re.compile(
    r"(?P<suffix>\.(xplane\.pb|xplane\.riegeli|(pt\.)?trace\.json|json"
    r"|sqlite3?|db|nsys-rep|qdrep))"
    r"(?P<shard>(-\d+-of-\d+)?)(\.gz)?\Z"
)
_ARCHIVE_ENDING = re.compile(
    r"\.(zip|7z|rar|tar|tgz|tzst|txz|tbz2|tar\.gz|(tar\.)?(zstd?|xz|bz2))\Z", re.IGNORECASE
)
_SIDE_FILE = re.compile(r"^\._|\.(txt|md|log|csv|tmp)$")
_LIKE_A_TRACE = re.compile(r"trace|rank|kineto|profil|xplane|nsys|nsight", re.IGNORECASE)
_LIKE_A_GRAPH_CAPTURE = re.compile(r"(capture[^/]*(/[^/]*)?|/bs_\d+_[^/]*)\Z")
_MACHINE_AND_PID = re.compile(r"(?P<machine>.+)_(?P<pid>\d+)")
_EPOCH_AT_END = re.compile(r"\.(\d{10})(\d{3}|\d{6}|\d{9})$")
_BELOW_A_RANK = re.compile(
    r"(?P<parent>.*)/rank[-_]?(?P<rank>\d+)(/plugins/profile)?(/(?P<time>\d{4}([-_]\d\d){5}))?",
    re.DOTALL | re.IGNORECASE,
)
# Ascend's profiler gives each process a folder, named by its machine, its pid and the time.
_BELOW_A_PROCESS = re.compile(
    r"(?P<parent>.*)/(?P<process>[^/]+?)(_\d{14,17})?_ascend_pt/ASCEND_PROFILER_OUTPUT", re.DOTALL
)


class RankFolder(NamedTuple):
    parent: str
    rank: str
    """As in `rank2`."""
    time: str | None


def kind_of(path: str) -> str | None:
    """For JSON, databases and archives this is only a guess: see `must_prove_itself`."""
    name = posixpath.basename(whole_file(path))
    if _SIDE_FILE.search(name):
        return None
    if _ARCHIVE_ENDING.search(name):
        return ARCHIVE
    # Also `node_defs.json`, which is then found to be no trace.
    if _PROFILE_ENDING.search(plain_name(name)):
        return PROFILE
    return NODE_FILE if name.startswith("node_defs") else None


def must_prove_itself(path: str) -> bool:
    """Whether only its contents can show that it is a trace."""
    is_pytorchs = plain_name(path).endswith((".pt.trace.json", ".pt.trace.json.gz"))
    return (is_named_json(path) and not is_pytorchs) or is_named_database(path)


def is_named_database(path: str) -> bool:
    return _DATABASE.search(plain_name(path)) is not None


def may_be_a_graph_capture(path: str) -> bool:
    """Serving engines write those beside the traces of their steps."""
    return is_named_json(path) and _LIKE_A_GRAPH_CAPTURE.search(path) is not None


def is_likely_input(path: str) -> bool:
    """For a file whose contents cannot be seen, or an archive whose members cannot."""
    if (kind := kind_of(path)) == ARCHIVE and not kind_of(unpacked(path)):
        return bool(_LIKE_A_TRACE.search(posixpath.basename(path)))
    if kind == ARCHIVE:
        return is_likely_input(unpacked(path))
    is_like_one = _LIKE_A_TRACE.search(posixpath.basename(path))
    return bool(kind and (is_like_one or not must_prove_itself(path)))


def unpacked(path: str) -> str:
    """What comes out of an archive that holds one file."""
    return _ARCHIVE_ENDING.sub("", path)


def run_in(path: str, root: str, *, has_peers: bool = True) -> str:
    """The run that a file's place below the input `root` suggests."""
    folder = job_folder_of(path) if has_peers else posixpath.dirname(path)
    if not f"{folder}/".startswith(f"{root}/"):
        root = folder
    below = f"{folder.removeprefix(root)}/".replace("/plugins/profile/", "/")
    return "/".join(part for part in below.split("/") if part) or posixpath.basename(folder)


def host_in(path: str) -> str:
    """The host that a file's name suggests."""
    if below := _BELOW_A_PROCESS.fullmatch(posixpath.dirname(path)):
        return below["process"]
    return _without_ending(posixpath.basename(whole_file(path)))


def machine_in(path: str, pid: int | None) -> str | None:
    """By default, PyTorch names a trace after its machine and its process."""
    found = _MACHINE_AND_PID.fullmatch(without_time(host_in(path))[0])
    return found["machine"] if found and found["pid"] == str(pid) else None


def job_folder_of(path: str) -> str:
    """The folder that has a profile's peers: its own, unless each rank has one."""
    return _job_folder(posixpath.dirname(path))


@lru_cache(1 << 14)
def _job_folder(folder: str) -> str:
    below = _BELOW_A_RANK.fullmatch(folder) or _BELOW_A_PROCESS.fullmatch(folder)
    return below["parent"] if below else folder


def without_time(host: str) -> tuple[str, float | None]:
    """PyTorch ends a file's name with the time of its capture."""
    found = _EPOCH_AT_END.search(host)
    return (host[: found.start()], float(f"{found[1]}.{found[2]}")) if found else (host, None)


def capture_and_preference(path: str) -> tuple[str, int] | None:
    """What its twins in other formats have in common with it, and its place among them."""
    found = _PROFILE_ENDING.search(plain_name(path))
    for suffixes in (_SUFFIXES, _NSIGHT_SUFFIXES):
        if found and found["suffix"] in suffixes:
            return _without_ending(path) + suffixes[0], suffixes.index(found["suffix"])
    return None


def rank_folder_of(path: str) -> RankFolder | None:
    found = _BELOW_A_RANK.fullmatch(posixpath.dirname(path))
    return found and RankFolder(found["parent"], f"rank{int(found['rank'])}", found["time"])


def seconds_of(time: str | None) -> float | None:
    """For the name of a capture's folder. It is in local time, so only differences mean much."""
    with suppress(ValueError):
        parsed = datetime.strptime((time or "").replace("-", "_"), TIME_FORMAT)
        return parsed.replace(tzinfo=UTC).timestamp()
    return None


def time_in(run: str) -> float:
    """For a run or a folder that is named by its time, as JAX and TensorFlow do. Else 0."""
    return seconds_of(unnumbered(posixpath.basename(run))) or 0


def unnumbered(name: str) -> str:
    """A run or a host without the `~2` that tells it from an earlier one."""
    return re.sub(r"~\d+$", "", name)


def _without_ending(path: str) -> str:
    return _PROFILE_ENDING.sub(r"\g<shard>", plain_name(path))
