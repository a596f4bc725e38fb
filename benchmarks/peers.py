"""xprof-rs, HTA, and the check that two traces hold the same events."""

import gzip
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from benchmarks.inputs import CACHE, cached
from benchmarks.measuring import Measured, python


def xprof_rs(logdir: Path, trace: Path) -> Measured | None:
    """Fetches each host's trace from a new server, not counting its start. None if it cannot."""
    scratch = CACHE / "served"  # It may write beside its inputs.
    shutil.rmtree(scratch, ignore_errors=True)
    shutil.copytree(logdir, scratch)
    os.sync()
    hosts = [path.name.removesuffix(".xplane.pb") for path in scratch.rglob("*.xplane.pb")]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program = Path(sys.executable).with_name("xprof-rs")
    command = [program, "--logdir", scratch, "--host", "127.0.0.1", "--port", str(port)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)
        for _ in range(2000):
            with suppress(ConnectionRefusedError):
                connection.connect()
                break
            time.sleep(0.005)
        began = time.perf_counter()
        for host in hosts:
            path = f"/data?run=run&host={host}&tag=trace_viewer"
            connection.request("GET", path, headers={"Accept-Encoding": "gzip"})
            if (response := connection.getresponse()).status != 200:
                return None
            trace.write_bytes(response.read())
        seconds = time.perf_counter() - began
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
        return Measured(seconds, int(peak[1]) * 1024 / 1e6)
    finally:
        server.kill()
        server.wait()


def events_of(trace: Path) -> Counter[tuple[str, int, int]]:
    """Process, start and duration. The peers rename some events and add lines of their own."""
    with gzip.open(trace) if trace.suffix == ".gz" else open(trace, "rb") as file:
        rows = json.load(file)["traceEvents"]
    process = {r["pid"]: r["args"]["name"] for r in rows if r.get("name") == "process_name"}
    return Counter(
        (process[row["pid"]], round(row["ts"] * 100 + 0.003), round(row["dur"] * 100 + 0.003))
        for row in rows
        if row.get("ph") == "X"
    )


_HTA = """if True:
    import sys
    from hta.trace_analysis import TraceAnalysis
    analysis = TraceAnalysis(trace_dir=sys.argv[1])
    analysis.get_temporal_breakdown(visualize=False)
    analysis.get_gpu_kernel_breakdown(visualize=False)
"""


def hta(folder: Path) -> Measured:
    """HolisticTraceAnalysis, in an environment of its own."""

    def install(target: Path) -> None:
        uv = Path(sys.executable).with_name("uv")
        subprocess.check_call(
            [uv, "venv", "--quiet", "--relocatable", "--python", sys.executable, target]
        )
        packages = ["HolisticTraceAnalysis==0.5.0", "pandas==2.3.3"]
        subprocess.check_call(
            [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", target, *packages]
        )

    return python("-c", _HTA, folder, executable=cached("hta", install) / "bin/python")
