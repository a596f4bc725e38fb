"""What the inputs hold of a job's environment, and of where it ran, stays out of what is shared."""

import gzip
import json

import pytest

from tests.support import nsight
from tests.support.captures import NOON, jax_capture, job, pytorch_capture, save
from tests.support.commands import put, query, results, xfleet
from tests.support.serving import serving
from tests.support.spaces import MS, event, host, line, plane, space
from xfleet.report._text import shown as on_the_page

TOKEN = "hf_t0psecret"
ENVIRONMENT = {
    "environment": {"HF_TOKEN": TOKEN},
    "as_text": json.dumps({"HF_TOKEN": TOKEN}),
    "as_list": [{"name": "HF_TOKEN", "value": TOKEN}, {"name": TOKEN, "value": ""}] * 2,
}


def with_environment(trace, place):
    document = json.loads(trace)
    if place == "info":
        document["distributedInfo"] |= ENVIRONMENT
    if place == "events":
        about = {"ph": "M", "name": "process_labels", "pid": 0, "args": ENVIRONMENT}
        document["traceEvents"].append(about)
    parts = {"before": ENVIRONMENT | document, "after": document | ENVIRONMENT}
    return json.dumps(parts.get(place, document), indent=1).encode()


def write_inputs(logs):
    places = ["before", "after", "info", "events"]
    traces = [*map(with_environment, pytorch_capture(NOON, late=1), places)]
    save(logs / "whole", traces, "{}.pt.trace.json")
    pasted = (each.replace(b'\\"', b'"') for each in traces)  # As Kineto writes a string.
    save(logs / "invalid", pasted, "{}.pt.trace.json")
    cut = (each[: each.rindex(TOKEN.encode()) + 15] for each in traces)
    save(logs / "cut", cut, "{}.pt.trace.json")
    stats = plane("Task Environment", stats={"command_line_args": f"train --token={TOKEN}"})
    save(logs / "jax", [jax_capture(NOON)[0] + space(stats)], "{}.xplane.pb")
    script = f"""
        INSERT INTO META_DATA_CAPTURE VALUES ('PROCESS_0:ENVIRONMENT_VARIABLE', 'T="{TOKEN}"'),
            ('PROCESS_0:ARGUMENT_0', '--token={TOKEN}');
        INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES (0, '', 'DeviceEnvironment', 0, 'T={TOKEN}');
        INSERT INTO StringIds VALUES (999999, 'The job printed {TOKEN}');
        UPDATE PROCESSES SET name = 'train {TOKEN}';
        UPDATE DIAGNOSTIC_EVENT SET text = text || '{TOKEN}';
    """
    export = nsight.edited(nsight.TWO_PROCESSES, logs / "nsight/report.sqlite", script)
    schema = (
        f"PRAGMA writable_schema = 1; UPDATE sqlite_master SET name = '{TOKEN}', sql = '{TOKEN}'"
    )
    nsight.edited(export, logs / "damaged/report.sqlite", f"{schema} WHERE name = 'PROCESSES'")
    return logs, export


@pytest.mark.parametrize("trace_format", ["json", "perfetto", "proto"])
def test_no_output_has_the_jobs_environment(tmp_path, trace_format, caplog):
    logs, export = write_inputs(tmp_path / "logs")
    output = tmp_path / "made/out"
    flags = "--events", f"--trace_format={trace_format}", "--direct_num_workers=1"
    said = [xfleet("run", logs, export, "--output", output, *flags), xfleet("explain", output)]
    assert query(output, "SELECT count(*) FROM files WHERE status = 'ok'")[0][0] >= 11
    for run in ("whole", "invalid", "jax", "nsight"):
        merged = tmp_path / f"made/{run}.trace"
        said.append(xfleet("merge", output, "--run", run, "--to", merged, flags[1]))
        assert merged.exists()
    with serving(output) as server:
        said += [server.ask("/").body, server.ask("/trace?run=whole").body]

    for path in filter(lambda each: each.is_file(), (tmp_path / "made").rglob("*")):
        data = path.read_bytes()
        assert TOKEN.encode() not in (gzip.decompress(data) if path.suffix == ".gz" else data), path
    assert TOKEN not in f"{said} {results(output)} {caplog.text}"


def test_the_report_shows_neither_where_the_inputs_are_nor_a_home_folder(tmp_path):
    source = "/mnt/nfs/home/someone/a_long_name_for_a_project/and_for_its_model/train.py:12"
    steps = [event("train", 10 * n * MS, 10 * MS, step_num=n) for n in range(6)]
    ops = line(*(event("dot", 10 * n * MS, 9 * MS) for n in range(6)), name="XLA Ops")
    device = plane("/device:TPU:0", ops, constants={"dot": {"source": source, "hlo_module": "m"}})
    put(tmp_path / "logs/a/h.xplane.pb", space(host(*steps), device))
    put(tmp_path / "logs/b/plugins/profile/1/empty.xplane.pb", b"")
    job(tmp_path / "logs", tmp_path / "out", tmp_path / "logs/absent.xplane.pb")
    assert query(tmp_path / "out", "SELECT source FROM ops WHERE name = 'dot'") == [(source,)]

    with serving(tmp_path / "out") as server:
        pages = [(tmp_path / "out/report.html").read_text(), server.ask("/").body.decode()]
    for page in pages:
        assert "<code>b/plugins/profile/1/empty.xplane.pb</code>" in page and "~/a_long" in page
        assert not any(part in page for part in (tmp_path.name, "/mnt", "someone"))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("in /home/me/x.py:3 and `/Users/me/y.py`", "in ~/x.py:3 and `~/y.py`"),
        ("/global/homes/m/me/x.py", "~/x.py"),
        ("file:///home/me/x.py ../../home/me/y.py /nethome/me/z.py", "~/x.py ~/y.py ~/z.py"),
        ("/root/x.py", "~/x.py"),
        ("/scratch/me/x.py", "~/x.py"),
        (r"C:\Users\Me Too\x.py", r"~\x.py"),
        ("jit(step)/home/layer/dot", "jit(step)/home/layer/dot"),
        ("/opt/lib/x.py", "/opt/lib/x.py"),
    ],
)
def test_what_is_taken_for_a_home_folder(monkeypatch, text, shown):
    monkeypatch.setenv("HOME", "/scratch/me")
    assert on_the_page(text) == shown
