"""The files that go with a model's graph: its variables and assets."""

import glob
import os
import posixpath
from collections.abc import Mapping
from typing import IO

from xfleet import limits
from xfleet.storage import FileInfo, Pattern, Storage, is_url

SAVED_MODELS = ("saved_model.pb", "saved_model.pbtxt")
CHECKPOINT_INDEX = "variables/variables.index"
_FOLDERS = ("variables", "assets", "assets.extra")
_CHUNK_BYTES = 64 * limits.MIB


def companions_of(storage: Storage, path: str) -> dict[str, FileInfo]:
    """By their names in a SavedModel's folder. A `.meta` file has its namesake checkpoint."""
    folder, name = posixpath.split(path)
    if name in SAVED_MODELS:  # Not `fingerprint.pb`, which is a hash of the graph as it was.
        files = [file for part in _FOLDERS for file in storage.walk(f"{folder}/{part}")]
        files += filter(None, [storage.stat(f"{folder}/keras_metadata.pb")])
        named = {file.path.removeprefix(f"{folder}/"): file for file in files}
        return {name: file for name, file in named.items() if ".." not in name.split("/")}
    stem = path.removesuffix(".meta")
    if stem == path or not (index := storage.stat(f"{stem}.index")):
        return {}
    found = storage.search(Pattern(folder, (f"{glob.escape(posixpath.basename(stem))}.data-*",)))
    shards = [each for each in found if isinstance(each, FileInfo)]
    return {f"variables/variables{file.path.removeprefix(stem)}": file for file in [index, *shards]}


def copy_into(target: IO[bytes], storage: Storage, source: FileInfo) -> None:
    """In pieces, since variables may not fit in memory."""
    for start in range(0, source.size, _CHUNK_BYTES):
        target.write(storage.read(source.path, _CHUNK_BYTES, start=start))


def lay_out(storage: Storage, files: Mapping[str, FileInfo], folder: str) -> dict[str, FileInfo]:
    """Makes them appear in a local folder, and says where they are there."""
    for name, file in files.items():
        os.makedirs(os.path.dirname(path := f"{folder}/{name}"), exist_ok=True)
        if is_url(file.path):
            with open(path, "wb") as target:
                copy_into(target, storage, file)
        else:
            os.symlink(file.path, path)
    return {name: file._replace(path=f"{folder}/{name}") for name, file in files.items()}
