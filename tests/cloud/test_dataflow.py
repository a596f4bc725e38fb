"""All that can be checked of Dataflow without the service."""

import base64
import bz2
import contextlib
import fnmatch
import io
import json
import os
import pickle
import re
import subprocess
import sys
import zipfile
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.buckets import bucket_folder, json_server
from tests.support.commands import (
    ROOT,
    SAMPLE_PROFILE,
    SAMPLES,
    put,
    query,
    results,
    xfleet,
    xfleet_process,
)
from xfleet import StorageError
from xfleet.inputs import FoundFile
from xfleet.pipelines._leasing import workers_holding
from xfleet.pipelines._runners import Runner
from xfleet.pipelines._staging import _requirements, pack
from xfleet.readers import Header
from xfleet.storage import FileInfo

UV = Path(sys.executable).with_name("uv")
CONFIGS = {"run": "dataflow.yaml", "watch": "dataflow-streaming.yaml"}
KEYS = ("access_key_id", "secret_access_key")
KEYS_AS_FLAGS = [f"--s3_{key}=x" for key in KEYS]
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


def on_dataflow(command, *flags, **options):
    config = ROOT / "configs" / CONFIGS[command]
    return xfleet_process(
        command, "--config", config, "--project=my-project", "--no_auth", *flags, **options
    )


@pytest.mark.parametrize(
    ("command", "flags"),
    [("run", []), pytest.param("watch", [], marks=pytest.mark.slow), ("watch", [SUBSCRIPTION])],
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


@contextlib.contextmanager
def dataflow(root, on_submission=lambda job: None):
    """Stands in for the service. Yields the flags that reach it, and the jobs that it is sent."""
    submitted = []

    def answer(method, path, body):
        if method == "POST":
            submitted.append(json.loads(body))
            on_submission(submitted[-1])
        if method == "GET" and path.partition("?")[0].endswith("/jobs"):
            return 200, {"jobs": [{"id": "1", "name": "old", "currentState": "JOB_STATE_RUNNING"}]}
        is_job = "/messages" not in path and "/metrics" not in path
        return 200, {"id": "1", "currentState": "JOB_STATE_DONE"} if is_job else {}

    bucket_folder(root).write_bytes("logs/r/a.xplane.pb", SAMPLE_PROFILE.read_bytes())
    with json_server(answer) as port:
        flags = [f"{root}/logs", f"--output={root}/out", f"--temp_location={root}/tmp"]
        yield [*flags, f"--dataflow_endpoint=http://localhost:{port}"], submitted


def staged(root, pattern):
    folder = bucket_folder(root)
    (name,) = fnmatch.filter(folder.files("tmp"), f"*/{pattern}")
    return folder.read(name)


def type_of(job):
    """Older Beams send the name of the type, and newer ones its number."""
    return {1: "JOB_TYPE_BATCH", 2: "JOB_TYPE_STREAMING"}.get(job["type"], job["type"])


def test_a_submitted_batch_job_gives_its_results_and_holds_the_folder_until_then(gcs, tmp_path):
    root, leases = gcs[0], []

    def run_staged(job):
        leases.append(list(bucket_folder(root).files("out/.leases")))
        graph = put(tmp_path / "pipeline.pb", staged(root, "pipeline.pb"))
        subprocess.run([sys.executable, "-c", RUN_STAGED, graph], check=True)
        leases.append(list(bucket_folder(root).files("out/.leases")))

    with dataflow(root, run_staged) as (flags, submitted):
        ran = on_dataflow("run", *flags)

    assert (ran.status, "Read 1 profile" in ran.out) == (0, True), ran.err
    assert query(f"{root}/out", "SELECT run, hosts, steps FROM runs") == [("r", 1, 20)]
    assert [sum("workers-" in name for name in some) for some in leases] == [1, 0]
    (job,) = submitted
    (pool,) = job["environment"]["workerPools"]
    assert (type_of(job), pool["machineType"]) == ("JOB_TYPE_BATCH", "n2-highmem-4")
    (package,) = (p["name"] for p in pool["packages"] if p["name"].startswith("xfleet-"))
    about = zipfile.Path(
        io.BytesIO(staged(root, package)), f"xfleet-{version('xfleet')}.dist-info/METADATA"
    )
    assert "Requires-Dist: apache-beam[gcp]\n" in about.read_text()
    assert "[aws]" not in about.read_text()
    configs = {path.name for path in (about.parent.parent / "xfleet/configs").iterdir()}
    assert ("devices-t4.yaml" in configs, "dataflow.yaml" in configs) == (True, False)


@pytest.mark.slow
def test_a_streaming_job_keeps_others_out_but_can_be_updated(gcs):
    root, secret = gcs[0], "--notify=http://127.0.0.1:1/s3cret"
    with dataflow(root) as (flags, submitted):
        assert on_dataflow("watch", *flags, "--job_name=old", secret).status == 0
        assert "another xfleet job" in xfleet("run", *flags[:2]).err
        updated = on_dataflow("watch", *flags, "--job_name=old", "--update", secret)

    assert updated.status == 0, updated.err
    assert [type_of(job) for job in submitted] == ["JOB_TYPE_STREAMING"] * 2
    assert [job.get("replaceJobId") for job in submitted] == [None, "1"]
    assert "s3cret" not in json.dumps(submitted)


def unpickled(graph):
    """With the pickles in it, which Beam compresses, laid bare."""
    packed = re.findall(rb"QlpoO[A-Za-z0-9+/]+", graph)
    whole = (text[: len(text) // 4 * 4] for text in packed)
    return graph + b"".join(bz2.BZ2Decompressor().decompress(base64.b64decode(t)) for t in whole)


@pytest.mark.parametrize("command", ["run", "watch"])
def test_keys_to_s3_and_a_webhook_stay_with_the_launcher(gcs, s3, command):
    root, (bucket, access) = gcs[0], s3
    keys = ["--s3_access_key_id", "t0psecret1", "--aws_secret_access_key=t0psecret2"]
    keys += ["--s3_session_token=t0psecret3"]
    bucket_folder(bucket, access).write_bytes("logs/r/a.xplane.pb", SAMPLE_PROFILE.read_bytes())
    with dataflow(root) as (flags, submitted):
        job = [f"{bucket}/logs", f"--output={bucket}/out", *flags[2:], *access[:2], *keys]
        job += [
            "--sdk_container_image=mine",
            *["--notify=http://127.0.0.1:1/t0psecret4"] * (command == "watch"),
        ]
        ran = on_dataflow(command, *job, env=os.environ | {"XFLEET_DEBUG": "1"})

    graph = unpickled(staged(root, "pipeline.pb"))
    assert access[0].partition("=")[2].encode() in graph.removeprefix(staged(root, "pipeline.pb"))
    assert "t0psecret" not in f"{graph} {submitted} {ran}"


def test_workers_that_lack_credentials_are_explained():
    runner = Runner(["--runner=PortableRunner", "--environment_type=LOOPBACK", *KEYS_AS_FLAGS])
    with pytest.raises(StorageError, match="never reach a cluster"), runner.running():
        raise StorageError("no credentials give access to s3://bucket")


def test_workers_may_fetch_their_keys_from_a_secret_manager(s3, monkeypatch):
    flags = [*s3[1][:2], "--aws_credentials_secret_manager=GoogleCloudSecretManager"]
    flags += [f"--s3_{key}=projects/p/secrets/{key}/versions/1" for key in KEYS]
    job, fetched = ["run", SAMPLE_PROFILE, "--output", s3[0], "--no_report", *flags], []
    if not find_spec("apache_beam.utils.secret"):  # The oldest Beam has none.
        assert "cannot fetch a key for s3://" in xfleet(*job).err
        return
    monkeypatch.setattr(
        "apache_beam.utils.secret.GcpSecret.get_secret_bytes",
        lambda self: fetched.append(self) or b"fetched",
    )
    ran = xfleet(*job)
    assert (ran.status, len(fetched)) == (0, 2), ran.err
    assert b"fetched" not in pickle.dumps(Runner(flags).storage)


@pytest.mark.parametrize(("state", "leases"), [("RUNNING", 1), ("FAILED", 0)])
def test_a_launcher_that_loses_sight_of_its_job_leaves_the_lease(gcs, state, leases):
    folder, runner = bucket_folder(gcs[0]), Runner(["--runner=DataflowRunner"])
    result = SimpleNamespace(wait_until_finish=lambda: 1 / 0, state=state)
    with pytest.raises(ZeroDivisionError), workers_holding(runner, folder):
        runner._wait_for(result)
    assert len(folder.files(".leases")) == leases


def graph_size(root, inputs, monkeypatch):
    """Of a job whose launcher finds so many files."""
    files = (
        FileInfo(f"{root}/logs/{n // 1000}/{n}.xplane.pb", 9, 0, "9:g1") for n in range(inputs)
    )
    found = [
        FoundFile(file, "profile", str(n // 1000), str(n), root) for n, file in enumerate(files)
    ]
    monkeypatch.setattr("xfleet.pipelines._run.discover", lambda *_: (found, []))
    monkeypatch.setattr("xfleet.inputs._members.read_header", lambda *_: Header())
    with dataflow(root) as (flags, _):
        config = ROOT / "configs" / CONFIGS["run"]
        ran = xfleet("run", "--config", config, "--project=my-project", "--no_auth", *flags)
    assert (ran.status, f"{inputs:,} inputs have no results" in ran.out) == (1, True)
    return len(staged(root, "pipeline.pb"))


@pytest.mark.slow
def test_the_graph_does_not_grow_with_the_inputs(gcs, monkeypatch):
    few, many = (graph_size(f"{gcs[0]}/{n:05}", n, monkeypatch) for n in (2, 10_000))
    assert many < min(few + 1000, 1_000_000)


@pytest.mark.parametrize(
    ("paths", "extras", "wanted"),
    [
        (
            ["s3://logs/a", "gs://out/b"],
            [],
            {"apache-beam[aws]", "boto3>=1.36", "apache-beam[gcp]"},
        ),
        (["gs://out/b"], ["replay"], {"apache-beam[gcp]", "tensorflow>=2.16"}),
    ],
)
def test_workers_get_the_extras_that_the_job_needs(paths, extras, wanted):
    (runner := Runner(["--runner=DataflowRunner"])).require(*paths, extras=extras)
    assert set(_requirements(runner._extras)) - set(_requirements([])) == wanted


@pytest.mark.usefixtures("quick_compiler")
@pytest.mark.parametrize("package", ["as staged", "source"])
@pytest.mark.slow
def test_the_staged_job_runs_from_the_staged_package_alone(gcs, tmp_path, sample_output, package):
    (staging := tmp_path / "staging").mkdir()
    flags = [f"--{name}_location={staging}" for name in ("temp", "staging")]
    flags += [f"--template_location={tmp_path}/job.json", "--dataflow_endpoint=http://localhost:9"]
    assert on_dataflow("run", SAMPLES, "--output", tmp_path / "out", *flags).status == 0
    (graph,), (wheel,) = staging.rglob("pipeline.pb"), staging.rglob("xfleet-*")

    def call(*command):
        subprocess.run(command, cwd=tmp_path, check=True)

    call(UV, "venv", "--quiet", "--python", sys.executable, "worker")
    wanted = wheel if package == "as staged" else pack(tmp_path, [], is_compiled=False)
    call(UV, "pip", "install", "--quiet", "--python", "worker/bin/python", wanted)
    call("worker/bin/python", "-c", RUN_STAGED, graph)
    assert results(tmp_path / "out") == results(sample_output)
