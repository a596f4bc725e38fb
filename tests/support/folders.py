"""Output folders: stored ones, and what is in any."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.commands import ROOT, SAMPLES, put, results
from xfleet.storage import Storage, is_url

FORMAT_1 = ROOT / "tests/data/format-1"
FORMAT_1_MODELS = ROOT / "tests/data/format-1-models"
FORMAT_2 = ROOT / "tests/data/format-2"
FORMAT_2_COMPLETE = ROOT / "tests/data/format-2-complete"  # With every table, and with tags.
# The profiles that those were made from. `slow-host` was recorded after `baseline`.
STORED_INPUTS = ROOT / "tests/data/stored-inputs"
FOR_EVERY_TABLE = ["--events", "--direct_num_workers=1"]


def contents(folder):
    """The bytes of every file, to show that nothing was touched."""
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def everything(output):
    """The results, with the indexes and the report."""
    made = {n: data for n, data in contents(output).items() if n.startswith(("indexes", "report"))}
    return results(output) | made


def cut(path, fraction=0.5):
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * fraction)])


DAMAGES = {"lost": lambda path: path.unlink(), "halved": cut, "emptied": lambda p: cut(p, 0)}


def copy_format_1_inputs(logs):
    """Those of the inputs of the stored folder that are among the samples."""
    for number in (1, 2, 3):
        name = f"slow-host/worker-{number}.xplane.pb"
        put(logs / name, (STORED_INPUTS / name).read_bytes())
    records = min((SAMPLES / "nodes").iterdir())
    put(logs / "nodes" / records.name, records.read_bytes())
    return logs


def copy_format_2_inputs(logs):
    """The profiles that the complete folder read from `gs://logs/in`."""
    for night, run in [("night1", "baseline"), ("night2", "slow-host")]:
        shutil.copytree(STORED_INPUTS / run, logs / "nightly" / night)
    shutil.copytree(ROOT / "tests/data/pytorch", logs / "pytorch")
    return logs


def relocated(stored, output, old, new, fingerprint=None):
    """A stored folder of format 1, as if its inputs had been read at `new` and not at `old`."""

    def on_this_disk(path):
        file = None if is_url(path) else Storage().stat(path.partition("#")[0])
        return file and file.fingerprint

    shutil.copytree(stored, output)
    for commit in Path(output, "commits").iterdir():
        document = json.loads(commit.read_text().replace(old, str(new)))
        for entry in document["inputs"]:
            now = (fingerprint or on_this_disk)(entry["path"])
            entry["fingerprint"] = now or entry["fingerprint"]
        for table in document["shards"]:
            rows = pq.read_table(shard := Path(output, "tables", table, f"{commit.stem}.parquet"))
            paths = pa.array([path.replace(old, str(new)) for path in rows["path"].to_pylist()])
            pq.write_table(rows.set_column(0, "path", paths), shard, store_schema=False)
            document["shards"][table] = shard.stat().st_size
        commit.write_text(json.dumps(document))
    return output
