"""Models as inputs: where they are, what they are called, and what is done to each."""

import glob
import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple, Protocol

from xfleet._arrow import Columns
from xfleet._errors import BadInputError, StorageError, XfleetError
from xfleet._ingest.contents import read_contents
from xfleet._ingest.job import Input, absolute
from xfleet._ingest.naming import safe_name
from xfleet._ingest.results import Result, outcome, rejection
from xfleet._limits import MODEL_BYTES
from xfleet._store.catalog import Catalog, Entry, next_sequence
from xfleet._store.folder import Folder
from xfleet._store.storage import FileInfo, Storage
from xfleet.graph import Model, read_model

_SAVED_MODELS = ("saved_model.pb", "saved_model.pbtxt")
_TAKEN = frozenset("commits hlo indexes nodes tables traces FORMAT report.html".split())


class Made(NamedTuple):
    files: Mapping[str, bytes]  # By their names in the model's folder.
    warnings: Sequence[str] = ()
    rows: Iterable[tuple[str, Columns]] = ()


class Step(Protocol):
    """What a job does to each model."""

    @property
    def kind(self) -> str: ...

    def owns(self, name: str) -> bool:
        """Whether a file in a model's folder is of this step's making."""

    def __call__(self, model: Model, storage: Storage) -> Made: ...


def plan_models(paths: Sequence[str], kind: str, catalog: Catalog) -> list[Input]:
    """An entry's path has the kind after a `#`, so that one job does not supersede another."""
    storage = catalog.folder.storage
    found = {
        storage.identity(path): file
        for given in paths
        for path, file in _expand(storage, absolute(given))
    }
    if not any(found.values()):
        raise XfleetError(f"nothing matched: no model at {', '.join(paths)}")
    names = {source_of(e): e.run for e in catalog.current.values() if e.path.endswith(f"#{e.kind}")}
    taken = {*_TAKEN, *names.values()}
    inputs = []
    for path, file in found.items():
        if path not in names:
            names[path] = next(name for name in _names(path) if name not in taken)
            taken.add(names[path])
        sequence = next_sequence(catalog.current.get(key := f"{path}#{kind}"))
        entry = Entry(key, kind, names[path], None, file.fingerprint if file else "", "", sequence)
        inputs.append(Input(entry, file.size if file else 0))
    return inputs


def source_of(entry: Entry) -> str:
    return entry.path.removesuffix(f"#{entry.kind}")


def process_model(work: Input, step: Step, folder: Folder) -> Result:
    """A bad model is rejected alone, and leaves no results of an earlier job behind."""
    entry = work.entry
    try:
        if work.size > MODEL_BYTES:
            raise BadInputError("it is over 2 GiB, the limit for a model")
        data, _ = read_contents(folder.storage, source_of(entry), work.size)
        made = step(read_model(data), folder.storage)
        result = Result(outcome(entry, None, made.warnings), {}, made.rows)
    except StorageError:
        raise
    except Exception as error:
        reason = str(error) if isinstance(error, XfleetError) else f"it is malformed: {error!r}"
        made, result = Made({}), rejection(entry, reason)
    for name, contents in made.files.items():
        folder.write_bytes(f"{entry.run}/{name}", contents)
    there = (name.partition("/")[2] for name in folder.files(entry.run))
    folder.delete(
        f"{entry.run}/{name}" for name in there if step.owns(name) and name not in made.files
    )
    return result


def _expand(storage: Storage, path: str) -> Iterator[tuple[str, FileInfo | None]]:
    if file := storage.stat(path):
        yield path, file
        return
    is_glob = glob.has_magic(path) and not storage.is_folder(path)
    files = list(storage.match(path) if is_glob else storage.walk(path.rstrip("/")))
    # In a folder only SavedModels count. A glob also counts the files that it names itself.
    chosen = [
        file
        for file in files
        if posixpath.basename(file.path) in _SAVED_MODELS
        or (is_glob and not storage.matches(path, posixpath.dirname(file.path)))
    ]
    yield from ((file.path, file) for file in chosen)
    if not chosen:
        yield path, None


def _names(path: str) -> Iterator[str]:
    """The file's stem or the SavedModel's folder, with as many folders before it as it takes."""
    *parts, last = filter(None, path.split("/"))
    if last not in _SAVED_MODELS:
        parts.append(last.partition(".")[0] or last)
    yield from (safe_name("_".join(parts[-depth:])) for depth in range(1, len(parts) + 1))
    yield from (safe_name(f"{parts[-1]}~{number}") for number in count(2))
