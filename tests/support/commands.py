"""Runs the command, and reads what it wrote."""

import contextlib
import io
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.support.buckets import bucket_folder
from xfleet.cli import main
from xfleet.fleet import Fleet

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "samples"
SAMPLE_PROFILE = SAMPLES / "plugins/profile/baseline/worker-0.xplane.pb"
COMMAND = [sys.executable, "-m", "xfleet"]


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return json.loads(self.out)


def xfleet(*arguments):
    """In this process, which saves importing Beam each time."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    return Ran(status, out.getvalue(), err.getvalue())


def xfleet_process(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    return Ran(done.returncode, done.stdout, done.stderr)


def as_a_user(*arguments):
    """With no right to read what its modes forbid, even if the tests run as root."""
    limits = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    done = subprocess.run([*limits, *COMMAND, *arguments], capture_output=True, text=True)
    return Ran(done.returncode, done.stdout, done.stderr)


def query(output, sql):
    return _tuples(Fleet(output).sql(sql))


def _tuples(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def results(output, flags=()):
    """All that a user can see in a folder, for comparing two."""
    fleet, folder = Fleet(output, flags), bucket_folder(output, flags)
    views = fleet.sql(
        "SELECT view_name FROM duckdb_views WHERE schema_name = 'main' AND NOT internal"
    )
    files = [name for part in ("traces", "hlo", "nodes") for name in folder.files(part)]
    return {
        **{view: _tuples(fleet.sql(f"FROM {view} ORDER BY ALL")) for view in views[0].to_pylist()},
        **{name: folder.read(name) for name in files},
    }


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path
