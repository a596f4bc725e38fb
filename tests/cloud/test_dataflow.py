"""All that can be checked of Dataflow without the service."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.buckets import bucket_folder, json_server
from tests.support.commands import ROOT, SAMPLE_PROFILE, SAMPLES, results, xfleet, xfleet_process
from xfleet.pipelines._staging import pack_sdist

UV = Path(sys.executable).with_name("uv")
CONFIGS = {"run": "dataflow.yaml", "watch": "dataflow-streaming.yaml"}
SUBSCRIPTION = "--subscription=projects/my-project/subscriptions/files"

# Runs the graph that was staged, with the DoFns pickled in it.
RUN_STAGED = """
import sys
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import EmbeddedPythonEnvironment

graph = beam_runner_api_pb2.Pipeline.FromString(open(sys.argv[1], "rb").read())
for environment in graph.components.environments.values():
    environment.CopyFrom(EmbeddedPythonEnvironment.default().to_runner_api(None))
FnApiRunner().run_via_runner_api(graph, PipelineOptions([]))
"""


def on_dataflow(command, *flags):
    config = ROOT / "configs" / CONFIGS[command]
    return xfleet_process(command, "--config", config, "--project=my-project", "--no_auth", *flags)


@pytest.mark.parametrize(
    ("command", "flags"), [("run", []), ("watch", []), ("watch", [SUBSCRIPTION])]
)
def test_a_dry_run_checks_the_options_and_builds_the_graph(gcs, tmp_path, command, flags):
    root, _ = gcs
    flags = [f"{root}/logs", f"--output={root}/out", f"--temp_location={root}/tmp", *flags]
    flags += ["--dry_run=True", "--dataflow_endpoint=https://127.0.0.1"]
    ran = on_dataflow(command, *flags)
    assert (ran.status, ran.out) == (0, ""), ran.err
    assert bucket_folder(root).files("out") == {}

    wrong = on_dataflow(command, *flags, "--job_name=Not_Valid")
    assert (wrong.status, wrong.err.count("\n"), "job_name" in wrong.err) == (2, 1, True)


def test_local_paths_are_refused(tmp_path):
    ran = xfleet(
        "run",
        SAMPLES,
        "--output",
        tmp_path,
        "--runner=DataflowRunner",
        "--dataflow_endpoint=https://127.0.0.1",
    )
    assert (ran.status, "workers cannot reach" in ran.err) == (2, True)


@pytest.mark.parametrize(("command", "kind"), [("run", 1), ("watch", 2)])
def test_submission(gcs, command, kind):
    root, _ = gcs
    bucket_folder(root).write_bytes("logs/a.xplane.pb", SAMPLE_PROFILE.read_bytes())
    submitted = []

    def dataflow(method, path, body):
        if method == "POST":
            submitted.append(json.loads(body))
        is_job = "/messages" not in path and "/metrics" not in path
        return 200, {"id": "1", "currentState": "JOB_STATE_DONE"} if is_job else {}

    with json_server(dataflow) as port:
        flags = [f"{root}/logs", f"--output={root}/out", f"--temp_location={root}/tmp"]
        ran = on_dataflow(command, *flags, f"--dataflow_endpoint=http://localhost:{port}")

    assert ran.status == 0, ran.err
    (job,) = submitted
    (pool,) = job["environment"]["workerPools"]
    assert (job["type"], pool["machineType"]) == (kind, "n2-highmem-4")
    (package,) = (p["name"] for p in pool["packages"] if p["name"].startswith("xfleet-"))
    assert any(name.endswith(package) for name in bucket_folder(root).files("tmp"))
    if command == "watch":  # The job goes on, and keeps others out.
        assert "another xfleet job" in xfleet("run", f"{root}/logs", f"--output={root}/out").err
    else:
        assert "1 inputs have no results" in ran.out


@pytest.mark.parametrize("package", ["as staged", "source"])
def test_the_staged_job_runs_from_the_staged_package_alone(gcs, tmp_path, sample_output, package):
    (staging := tmp_path / "staging").mkdir()
    flags = [f"--{name}_location={staging}" for name in ("temp", "staging")]
    flags += [f"--template_location={tmp_path}/job.json", "--dataflow_endpoint=http://localhost:9"]
    assert on_dataflow("run", SAMPLES, "--output", tmp_path / "out", *flags).status == 0
    (graph,), (staged,) = staging.rglob("pipeline.pb"), staging.rglob("xfleet-*")

    def call(*command):
        subprocess.run(command, cwd=tmp_path, check=True, env=os.environ | {"CFLAGS": "-O0"})

    call(UV, "venv", "--quiet", "--python", sys.executable, "worker")
    wanted = staged if package == "as staged" else pack_sdist(tmp_path)
    call(UV, "pip", "install", "--quiet", "--python", "worker/bin/python", wanted)
    call("worker/bin/python", "-c", RUN_STAGED, graph)
    assert results(tmp_path / "out") == results(sample_output)
