"""`watch --notify`, against a webhook on loopback."""

import os
import shutil
import subprocess

import pytest

from tests.support.buckets import webhook
from tests.support.commands import SAMPLES, xfleet
from tests.support.waiting import eventually, watching
from xfleet.report import begin_notices, send_notices
from xfleet.storage import Storage
from xfleet.store import Catalog, Folder

RUNS = SAMPLES / "plugins/profile"


def test_a_slow_run_is_posted_again_until_it_is_taken_and_the_url_is_kept_secret(tmp_path):
    logs, output = tmp_path / "logs", tmp_path / "out"
    shutil.copytree(RUNS, logs)
    with webhook(503) as (url, texts), open(tmp_path / "said", "w") as said:
        flags = "--output", output, "--notify", url, "--settle_seconds=1"
        debugging = os.environ | {"XFLEET_DEBUG": "1"}
        with watching(logs, *flags, stdout=said, stderr=subprocess.STDOUT, env=debugging) as job:
            eventually(lambda: len(texts) == 2)
            assert job.poll() is None

    assert texts[0] == texts[1]
    assert texts[0].startswith("xfleet: slow-host\n• Against baseline: ")
    assert "worker-3 holds up" in texts[0]
    assert "slow-host was not posted" in (tmp_path / "said").read_text()
    assert not any(b"s3cret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_only_new_settled_runs_are_posted_and_once_and_as_text(tmp_path):
    logs, output, told = tmp_path / "logs", tmp_path / "out", []

    def add(name):
        shutil.copytree(RUNS / "slow-host", logs / name)
        assert xfleet("run", logs, "--output", output, "--no_report").status == 0

    def send(url, settle_seconds=0):
        send_notices(Catalog(Folder.at(Storage(), output)), url, settle_seconds, told.append)

    add("old")
    begin_notices(Catalog(Folder.at(Storage(), output)))
    add("<!channel> @all")
    with webhook(302) as (url, texts):
        send(url, settle_seconds=3600)
        assert texts == []
        send("http://127.0.0.1:1/s3cret")
        for _ in range(3):
            send(url)
        xfleet("run", logs, "--output", output, "--no_report", "--trace_format=none")
        send(url)

    assert [news.rpartition(": ")[2] for news in told] == [
        "the webhook was not reached (ConnectionRefusedError)",
        "the webhook answered with status 302",
    ]
    assert len(texts) == 2
    assert texts[1].startswith("xfleet: &lt;!channel&gt; @\u200ball\n")
    assert "<" not in texts[1]


@pytest.mark.parametrize("url", ["file:///s3cret", "hooks.example/s3cret", "http://a/s3cret b"])
def test_what_is_no_web_address_is_refused_without_being_shown(tmp_path, url):
    ran = xfleet("watch", tmp_path, "--output", tmp_path / "out", "--notify", url)
    assert (ran.status, "must be an http" in ran.err, "s3cret" in ran.err) == (2, True, False)


def test_a_late_host_of_an_older_run_and_a_late_baseline_are_news(tmp_path):
    logs, output = tmp_path / "logs", tmp_path / "out"
    shutil.copytree(RUNS, logs)

    def read_and_send(*inputs):
        assert xfleet("run", *inputs, "--output", output, "--no_report").status == 0
        send_notices(Catalog(Folder.at(Storage(), output)), url, 0, pytest.fail)
        return [("holds up" in text, "Against baseline" in text) for text in texts]

    with webhook() as (url, texts):
        assert read_and_send(logs / "slow-host/worker-[123]*") == []
        assert read_and_send(logs / "slow-host") == [(True, False)]
        assert read_and_send(logs) == [(True, False), (True, True)]
