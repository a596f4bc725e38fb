"""The job is stopped at seeded points. Nothing partial may show, and a rerun must repair it."""

import gzip
import hashlib
import io
import json
import os
import random
import resource
import shutil
import signal

import fastavro
import pyarrow.parquet
import pytest

from tests.support.commands import SAMPLES, put, query, results, xfleet, xfleet_process

pytestmark = pytest.mark.slow

# Installed in every process of the job. At the nth change to the output it signals the launcher
# or itself: that reaches the moments between two writes, which a timer would hardly ever hit.
SABOTEUR = """
import os, signal, sys, time
launcher = int(os.environ.setdefault("LAUNCHER", str(os.getpid())))
left, victim, number = int(os.environ["AT"]), os.environ["VICTIM"], int(os.environ["SIGNAL"])

def hook(event, arguments):
    global left
    if event in ("os.rename", "os.remove") and str(arguments[0]).startswith(os.environ["OUTPUT"]):
        left -= 1
        if left == 0 and (victim == "launcher" or os.getpid() != launcher):
            os.kill(launcher if victim == "launcher" else os.getpid(), number)
            time.sleep(1)

sys.addaudithook(hook)
"""
FLAGS = ["--trim=split", "--max_events=300"]
PROCESSES = ["--direct_num_workers=2", "--direct_running_mode=multi_processing"]


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """An output with other settings, so that the job has rows to supersede and traces to delete."""
    output = tmp_path_factory.mktemp("earlier")
    xfleet("run", SAMPLES / "plugins/profile/baseline", "--output", output, "--events")
    return output


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    output = tmp_path_factory.mktemp("clean")
    xfleet("run", SAMPLES, "--output", output, *FLAGS)
    return results(output)


def assert_nothing_partial(output):
    checks = {
        ".gz": lambda path: json.loads(gzip.decompress(path.read_bytes())),
        ".json": lambda path: json.loads(path.read_bytes()),
        ".parquet": pyarrow.parquet.read_table,
        ".avro": lambda path: list(fastavro.reader(io.BytesIO(path.read_bytes()))),
    }
    for path in output.rglob("*.*"):
        if path.suffix == ".pb":
            assert path.name.startswith(hashlib.sha256(path.read_bytes()).hexdigest())
        elif path.suffix in checks:
            checks[path.suffix](path)
    assert query(output, "SELECT path FROM files GROUP BY path HAVING count(*) > 1") == []
    assert query(output, "SELECT DISTINCT count(*) FROM steps GROUP BY run, host") == [(20,)]


def assert_a_rerun_repairs(output, clean):
    assert_nothing_partial(output)
    assert xfleet("run", SAMPLES, "--output", output, *FLAGS).status == 0
    assert results(output) == clean
    assert list(output.rglob(".xfleet-tmp-*")) == []
    assert pyarrow.parquet.read_table(output / "tables/files").num_rows == 10


def sabotaged(tmp_path, output, at, victim, number, flags=()):
    put(tmp_path / "site/sitecustomize.py", SABOTEUR.encode())
    settings = {"AT": at, "VICTIM": victim, "SIGNAL": int(number), "OUTPUT": output}
    environment = os.environ | {k: str(v) for k, v in settings.items()}
    environment["PYTHONPATH"] = str(tmp_path / "site")
    # Reading its output to the end also waits for every worker, which shares the pipes.
    return xfleet_process("run", SAMPLES, "--output", output, *FLAGS, *flags, env=environment)


@pytest.mark.parametrize("at", sorted(random.Random(0).sample(range(1, 60), 18)))
def test_the_launcher_is_killed(tmp_path, earlier, clean, at):
    output = shutil.copytree(earlier, tmp_path / "out")
    assert sabotaged(tmp_path, output, at, "launcher", signal.SIGKILL).status == -signal.SIGKILL
    assert_a_rerun_repairs(output, clean)


@pytest.mark.parametrize(
    ("victim", "at"), [("worker", 2), ("worker", 9), ("worker", 14), ("launcher", 6)]
)
def test_a_job_with_worker_processes_is_killed(tmp_path, earlier, clean, victim, at):
    output = shutil.copytree(earlier, tmp_path / "out")
    ran = sabotaged(tmp_path, output, at, victim, signal.SIGKILL, PROCESSES)
    if victim == "worker":
        assert (ran.status, "a worker died" in ran.err, "Traceback" in ran.err) == (1, True, False)
    else:
        assert ran.status == -signal.SIGKILL
    assert_a_rerun_repairs(output, clean)


@pytest.mark.parametrize("flags", [[], PROCESSES])
def test_ctrl_c(tmp_path, earlier, clean, flags):
    output = shutil.copytree(earlier, tmp_path / "out")
    ran = sabotaged(tmp_path, output, 7, "launcher", signal.SIGINT, flags)
    assert (ran.status, ran.err) == (130, "xfleet: interrupted\n")
    assert_a_rerun_repairs(output, clean)


@pytest.mark.parametrize("largest_file", [1000, 6000, 15000])
def test_no_room_to_write(tmp_path, earlier, clean, largest_file):
    output = shutil.copytree(earlier, tmp_path / "out")
    ran = xfleet_process(
        "run",
        SAMPLES,
        "--output",
        output,
        *FLAGS,
        # The limit would cut Python's cached bytecode short too, and break every later import.
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file)),
    )
    assert (ran.status, ran.err.count("\n")) == (1, 1)
    assert "cannot write" in ran.err
    assert query(output, "FROM files WHERE status <> 'ok'") == []
    assert_a_rerun_repairs(output, clean)
