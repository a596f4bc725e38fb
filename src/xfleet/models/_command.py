"""What a command does to each model, and how that is stored."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from xfleet import BadInputError, StorageError, XfleetError, explain_bug, limits
from xfleet.graph import Model, read_model
from xfleet.models._companions import copy_into
from xfleet.readers import read_contents
from xfleet.storage import FileInfo, Storage, printable
from xfleet.store import Folder, ModelEntry, PendingCommit, Stamp, TableRows


class ModelResults(NamedTuple):
    files: Mapping[str, bytes]  # By their names in the model's folder.
    warnings: Sequence[str] = ()
    rows: Iterable[TableRows] = ()
    copies: Mapping[str, FileInfo] = {}  # More files, and what each is a copy of.
    shortfall: str | None = None  # Why some of what was asked for is missing.


class ModelCommand(Protocol):
    @property
    def kind(self) -> str:
        """The name of the command."""

    @property
    def tags(self) -> Sequence[str]:
        """Of the graph to take from a SavedModel."""

    def may_write(self, name: str) -> bool:
        """Whether it may write a file of that name in a model's folder."""

    def keeps(self, name: str) -> bool:
        """Whether a file that it wrote earlier stays, though it is not written again."""

    def __call__(self, model: Model, storage: Storage, path: str) -> ModelResults: ...


def process_model(entry: ModelEntry, command: ModelCommand, folder: Folder) -> ModelEntry:
    """Commits and writes one model's results. A bad model is rejected alone.

    The files of `entry` are those to keep from an earlier job. `tidy` deletes the others.
    """
    pending = PendingCommit(folder)
    try:
        if entry.size > limits.MODEL_BYTES:
            raise BadInputError("it is over 2 GiB, the limit for a model")
        if not entry.fingerprint and folder.storage.is_folder(entry.path):
            raise BadInputError("no SavedModel is in this folder; name any other model by its file")
        contents = read_contents(folder.storage, entry.path, entry.size)
        entry = entry.replace(digest=contents.digest)
        model = read_model(contents.data, command.tags)
        results = command(model, folder.storage, entry.path)
        files = {f"{entry.run}/{name}": data for name, data in results.files.items()}
        copies = {f"{entry.run}/{name}": file for name, file in results.copies.items()}
        stamps = entry.files | {name: Stamp.of(data) for name, data in files.items()}
        stamps |= {name: Stamp.of_file(folder.storage, file) for name, file in copies.items()}
        done = entry.replace(files=stamps, warnings=(*model.warnings, *results.warnings))
        if results.shortfall:
            done = done.replace(status="partial", reason=printable(results.shortfall))
        pending.add(done, results.rows)
    except StorageError:
        raise
    except Exception as error:
        reason = str(error) if isinstance(error, XfleetError) else explain_bug(error, entry.key)
        pending.add(entry.replace(status="rejected", reason=printable(reason)))
        files, copies = {}, {}
    # These files have no signature, so the commit that shows them to be ours comes first.
    (committed,) = pending.finish().entries
    for name, file in copies.items():
        folder.write(name, partial(copy_into, storage=folder.storage, source=file))
    for name, data in files.items():
        folder.write_bytes(name, data)
    assert isinstance(committed, ModelEntry)
    return committed
