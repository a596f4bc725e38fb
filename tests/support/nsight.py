"""Real exports of Nsight Systems, and edited copies of them."""

import gzip
import sqlite3
from contextlib import closing

from tests.support.commands import ROOT, put

RECORDINGS = ROOT / "tests/data/nsight"
ONE_PROCESS = RECORDINGS / "torch-sync/before/report.sqlite.gz"
TWO_PROCESSES = RECORDINGS / "torch-node/report.sqlite.gz"
KERNELS, CALLS, COPIES, FILLS = (
    f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "RUNTIME", "MEMCPY", "MEMSET")
)
EVENT_TABLES = (KERNELS, CALLS, COPIES, FILLS, "NVTX_EVENTS")


def edited(source, target, script=""):
    data = source.read_bytes()
    put(target, gzip.decompress(data) if source.suffix == ".gz" else data)
    with closing(sqlite3.connect(target)) as database:
        database.executescript(script)
    return target


def select(export, sql):
    with closing(sqlite3.connect(":memory:")) as database:
        data = export.read_bytes()
        database.deserialize(gzip.decompress(data) if export.suffix == ".gz" else data)
        return database.execute(sql).fetchall()


def later(seconds):
    """A script that makes it another capture."""
    table = "TARGET_INFO_SESSION_START_TIME"
    return f"UPDATE {table} SET utcEpochNs = utcEpochNs + {int(seconds * 1e9)};"


def lengthened(target, size, processes, has_ranges):
    """One rank's eight steps, again and again in each process, up to about that size."""
    edited(RECORDINGS / "torch-ranks/rank0.sqlite.gz", target)
    with closing(sqlite3.connect(target)) as database, database:
        ((first, last),) = database.execute("SELECT min(start), max(end) FROM NVTX_EVENTS")
        changes = {
            **{name: f"{name} + :copy * {last - first + 1000}" for name in ("start", "end")},
            **{name: f"{name} + (:process << 24)" for name in ("globalPid", "globalTid")},
            "correlationId": "correlationId + :copy * 20000",
            "deviceId": ":process",
            "text": """CASE WHEN text LIKE 'iteration %'
                THEN 'iteration ' || (substr(text, 11) + 8 * :copy)
                ELSE replace(text, ' = ', ' = ' || :copy || '0') END""",
        }
        if not has_ranges:
            database.execute("DELETE FROM NVTX_EVENTS")
        statements = []
        for table in EVENT_TABLES:
            database.execute(f"CREATE TEMP TABLE one_{table} AS SELECT * FROM {table}")
            database.execute(f"DELETE FROM {table}")
            columns = [name for _, name, *_ in database.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(changes.get(name, name) for name in columns)
            statements.append(f"INSERT INTO {table} SELECT {values} FROM one_{table}")
        pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        copy = 0
        while database.execute(pages).fetchone()[0] < size:
            for process in range(processes):
                for statement in statements:
                    database.execute(statement, {"copy": copy, "process": process})
            copy += 1
    return target
