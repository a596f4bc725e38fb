import os
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, Queue
from urllib.parse import quote

import pytest

from tests.support.buckets import bucket_folder, json_server
from tests.support.commands import SAMPLE_PROFILE, SAMPLES, xfleet, xfleet_process
from tests.support.serving import serving
from tests.support.traces import read_perfetto
from tests.support.waiting import eventually, watching
from xfleet.store import exclusive

OPS = "SELECT * EXCLUDE (run) FROM ops WHERE run LIKE 'slow%' ORDER BY ALL"


@pytest.mark.parametrize("kind", ["gcs", "s3"])
@pytest.mark.slow
def test_input_output_and_queries(request, kind, sample_output, tmp_path):
    root, flags = request.getfixturevalue(kind)
    folder, output = bucket_folder(root, flags), f"{root}/out [1]"
    for path in (SAMPLES / "plugins/profile/slow-host").iterdir():
        folder.write_bytes(f"logs/slow [é]/{path.name}", path.read_bytes())
    folder.write_bytes("logs/node_defs", min((SAMPLES / "nodes").iterdir()).read_bytes())

    def rows(*command):
        return xfleet(*command, "--format=json", *flags).rows

    # Worker processes must get the endpoint too.
    first = xfleet(
        "run", f"{root}/logs", "--output", output, *flags, "--direct_running_mode=multi_processing"
    )
    assert first.status == 0, first.err
    assert rows("sql", output, OPS) == rows("sql", sample_output, OPS)
    assert rows("stragglers", output)[0]["cause"] == "load_batch"
    assert (
        "HloModule"
        in xfleet(
            "modules", output, "--extract", rows("modules", output)[0]["name"], "--text", *flags
        ).out
    )
    assert (
        xfleet("merge", output, "--run=slow [é]", "--to", tmp_path / "m.json", *flags).status == 0
    )
    trace = "traces/{}/worker-0.trace.json.gz"
    assert (
        folder.read("out [1]/" + trace.format("slow [é]"))
        == (sample_output / trace.format("slow-host")).read_bytes()
    )

    with serving(output, flags=flags) as server:
        assert b"worker-3 is a straggler" in server.ask("/").body
        assert "train 105" in read_perfetto(server.ask("/trace?run=slow&step=105").body).names
        stored = trace.format("slow [é]")
        assert server.ask(quote(f"/{stored}")).body == folder.read(f"out [1]/{stored}")

    inputs = f"{root}/logs/**/*[01].xplane.pb", f"{root}/logs/node_defs"
    again = xfleet("run", *inputs, "--output", output, "--trace_format=proto", *flags)
    assert "Read 2 profiles" in again.out
    assert "1 unchanged" in again.out
    assert sorted(name.partition(".trace.")[2] for name in folder.files("out [1]/traces")) == [
        "json.gz",
        "json.gz",
        "pb",
        "pb",
    ]
    assert rows("sql", output, OPS) == rows("sql", sample_output, OPS)

    with exclusive(bucket_folder(output, flags)):
        assert "another xfleet job" in xfleet("run", *inputs, "--output", output, *flags).err


def test_missing_credentials_are_one_line(tmp_path):
    refusal = {"error": {"code": 401, "message": "Anonymous caller does not have access."}}
    with json_server(lambda *_: (401, refusal)) as port:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("AWS_")} | {
            "HOME": str(tmp_path),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}",
        }
        for url in ("gs://bucket/out", "s3://bucket/out"):
            ran = xfleet_process("sql", url, "FROM files", env=environment)
            assert (ran.status, ran.err.count("\n")) == (1, 1)
            assert "no credentials give access to " + url in ran.err


@pytest.mark.slow
def test_notifications_from_pubsub(gcs):
    import grpc
    from google.pubsub_v1 import types

    root, _ = gcs
    folder, pending = bucket_folder(root), Queue()

    def pull(request, context):
        try:
            message = types.PubsubMessage(
                attributes=pending.get(timeout=0.2), publish_time={"seconds": 1}
            )
        except Empty:
            return b""
        return types.PullResponse.serialize(
            {"received_messages": [{"ack_id": "1", "message": message}]}
        )

    def announce(name, event="OBJECT_FINALIZE"):
        bucket, _, key = folder.path(name).removeprefix("gs://").partition("/")
        pending.put({"eventType": event, "bucketId": bucket, "objectId": key})

    def hosts():
        ran = xfleet("sql", f"{root}/out", "SELECT host FROM files ORDER BY 1", "--format=json")
        return ran.status == 0 and [row["host"] for row in ran.rows]

    methods = {"Pull": pull, "Acknowledge": lambda *_: b""}
    handlers = {name: grpc.unary_unary_rpc_method_handler(each) for name, each in methods.items()}
    server = grpc.server(
        ThreadPoolExecutor(2),
        [grpc.method_handlers_generic_handler("google.pubsub.v1.Subscriber", handlers)],
    )
    environment = os.environ | {
        "PUBSUB_EMULATOR_HOST": f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    }
    server.start()
    folder.write_bytes("logs/r/before.xplane.pb", SAMPLE_PROFILE.read_bytes())
    flags = ["--subscription=projects/project/subscriptions/files", "--poll_seconds=1"]
    with watching(f"{root}/logs", "--output", f"{root}/out", *flags, env=environment):
        eventually(lambda: hosts() == ["before"])
        for name in ("logs/r/new", "logs/r/quiet", "elsewhere/other"):
            folder.write_bytes(f"{name}.xplane.pb", SAMPLE_PROFILE.read_bytes())
        announce("logs/r/quiet.xplane.pb", "OBJECT_METADATA_UPDATE")
        for name in ("elsewhere/other", "logs/r/gone", "logs/r/before", "logs/r/new", "logs/r/new"):
            announce(f"{name}.xplane.pb")
        eventually(lambda: hosts() != ["before"])
        assert hosts() == ["before", "new"]
    server.stop(0)
