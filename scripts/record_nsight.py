"""Records the jobs of `record_gpu.py` with Nsight Systems. It needs `nsys` on the path.

python scripts/record_nsight.py record REPORTS      on a machine with a GPU
python scripts/record_nsight.py publish REPORTS FOLDER
"""

import gzip
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

JOB = [sys.executable, str(Path(__file__).with_name("record_gpu.py"))]
TORCHRUN = ["torchrun", "--nproc_per_node=2", "--master_addr=127.0.0.1", "--no_python"]
NSYS = "nsys profile --sample=none --cpuctxsw=none --trace=cuda,nvtx --force-overwrite=true".split()
STEPS_ONLY = ["--capture-range=cudaProfilerApi", "--capture-range-end=stop"]
NODES = [*STEPS_ONLY, "--cuda-graph-trace=node"]
FUNCTIONS = [*STEPS_ONLY, "--pytorch=functions-trace,autograd-shapes-nvtx"]

# The job, its NVTX ranges, and further flags of `nsys`.
RECORDINGS = {
    **{
        f"{job}-{when}": (f"{job} {when}", ranges, STEPS_ONLY)
        for job, ranges in {
            "torch-sync": "steps spans ops shapes",
            "torch-kernel": "steps spans ops shapes",
            "torch-graphs": "steps spans",
            "jax-sync": "steps spans",
        }.items()
        for when in ("before", "after")
    },
    "torch-nodes": ("torch-graphs after", "steps spans", NODES),
    "torch-functions": ("torch-sync before", "", FUNCTIONS),
    "torch-plain": ("torch-sync before", "", []),
    "jax-graphs": ("jax-graphs after", "", STEPS_ONLY),
    "jax-nodes": ("jax-graphs after", "", NODES),
}

# What is left says nothing of the machine, its paths or its other processes.
SCRUBBING = """
    DROP TABLE ANALYSIS_FILE;
    DROP TABLE ProcessStreams;
    DELETE FROM META_DATA_CAPTURE WHERE name NOT LIKE 'CUDA%';
    DELETE FROM META_DATA_EXPORT WHERE name NOT LIKE '%VERSION%';
    DELETE FROM TARGET_INFO_SYSTEM_ENV WHERE name != 'Hostname';
    UPDATE TARGET_INFO_SYSTEM_ENV SET value = 'host';
    UPDATE TARGET_INFO_GPU SET uuid = '', busLocation = '';
    DELETE FROM DIAGNOSTIC_EVENT WHERE text LIKE '%/%';
    CREATE TEMP TABLE ours AS SELECT DISTINCT globalTid >> 24 FROM CUPTI_ACTIVITY_KIND_RUNTIME;
    DELETE FROM PROCESSES WHERE globalPid >> 24 NOT IN ours;
    DELETE FROM ThreadNames WHERE globalTid >> 24 NOT IN ours;
"""
REFERENCES = ("nameId", "textId", "demangledName", "shortName", "mangledName")


def record(reports: Path) -> None:
    def run(ranges: str, *command: str) -> None:
        subprocess.run(command, env=os.environ | {"RANGES": ranges}, check=True)

    for name, (job, ranges, flags) in RECORDINGS.items():
        run(ranges, *NSYS, *flags, f"--output={reports / name}", *JOB, *job.split())
    ranks, ranges = [*JOB, "torch-ranks", "before"], "steps spans ops"
    run(ranges, *NSYS, f"--output={reports}/torch-node", *TORCHRUN, *ranks)
    run(ranges, *TORCHRUN, *NSYS, *STEPS_ONLY, f"--output={reports}/rank%q{{RANK}}", *ranks)


def scrub(export: Path) -> None:
    with closing(sqlite3.connect(export, isolation_level=None)) as database:
        database.executescript(SCRUBBING)
        columns = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
        used = " UNION ".join(
            f"SELECT {column} FROM {table} WHERE {column} NOT NULL"
            for table, column in database.execute(columns).fetchall()
            if column in REFERENCES
        )
        database.execute(f"DELETE FROM StringIds WHERE id NOT IN ({used})")
        if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'NVTX_EVENTS'").fetchall():
            database.execute("UPDATE NVTX_EVENTS SET binaryData = NULL, jsonText = NULL")
        database.execute("VACUUM")


def publish(report: Path, folder: Path) -> None:
    export, name = report.with_suffix(".sqlite"), report.stem
    command = "nsys export --type=sqlite --force-overwrite=true".split()
    subprocess.run([*command, f"--output={export}", report], check=True)
    scrub(export)
    place = f"torch-ranks/{name}" if name.startswith("rank") else f"{name}/report"
    place = place.replace("-before/", "/before/").replace("-after/", "/after/")
    (target := folder / f"{place}.sqlite.gz").parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(gzip.compress(export.read_bytes(), mtime=0))


if __name__ == "__main__":
    verb, reports, *targets = sys.argv[1:]
    if verb == "record":
        record(Path(reports))
    else:
        for each in sorted(Path(reports).glob("*.nsys-rep")):
            publish(each, Path(targets[0]))
