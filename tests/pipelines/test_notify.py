"""`watch --notify`, against a webhook on loopback."""

import json
import os
import shutil
import subprocess
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from tests.support.buckets import json_server, webhook
from tests.support.commands import xfleet
from tests.support.folders import STORED_INPUTS
from tests.support.waiting import eventually, watching
from xfleet import UsageError
from xfleet.report import Webhook, _webhook, begin_notices, send_notices
from xfleet.storage import Storage
from xfleet.store import Catalog, Folder

RUNS = STORED_INPUTS  # For its slow run is the later.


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
    assert "worker-3 is a straggler" in texts[0]
    assert "slow-host was not posted" in (tmp_path / "said").read_text()
    assert not any(b"s3cret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_only_new_settled_runs_are_posted_and_once_and_as_text(tmp_path):
    logs, output, told = tmp_path / "logs", tmp_path / "out", []

    def add(name):
        shutil.copytree(RUNS / "slow-host", logs / name)
        assert xfleet("run", logs, "--output", output, "--no_report").status == 0

    def send(hook, settle_seconds=0):
        send_notices(Catalog(Folder.at(Storage(), output)), hook, settle_seconds, told.append)

    add("old")
    begin_notices(Catalog(Folder.at(Storage(), output)))
    add("<!channel> @all")
    with webhook(404) as (url, texts):
        send(Webhook(url), settle_seconds=3600)
        assert texts == []
        for hook in (Webhook("http://127.0.0.1:1/s3cret"), Webhook(url)):
            for _ in range(3):  # The first has to rest, and the second was refused.
                send(hook)
        assert len(texts) == 1
        for _ in range(2):  # As after a restart.
            send(Webhook(url))
        xfleet("run", logs, "--output", output, "--no_report", "--trace_format=none")
        send(Webhook(url))

    assert [news.rpartition(": ")[2] for news in told] == [
        "the webhook was not reached (ConnectionRefusedError)",
        "the webhook answered with status 404",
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
        send_notices(Catalog(Folder.at(Storage(), output)), Webhook(url), 0, pytest.fail)
        return [("is a straggler" in text, "Against baseline" in text) for text in texts]

    with webhook() as (url, texts):
        assert read_and_send(logs / "slow-host/worker-[123]*") == []
        assert read_and_send(logs / "slow-host") == [(True, False)]
        assert read_and_send(logs) == [(True, False), (True, True)]


@pytest.mark.parametrize(
    "url",
    [
        "https://discord.com/channels/1/s3cret",
        "https://discord.com/api/webhooks/1/s3cret/github",
        "https://app.slack.com/client/s3cret",
        "https://chat.google.com/room/s3cret",
        "https://teams.microsoft.com/l/channel/s3cret",
    ],
)
def test_a_chats_address_that_is_no_webhook_is_refused(url):
    with pytest.raises(UsageError, match="is not one of its webhooks") as refusal:
        Webhook(url)
    assert "s3cret" not in str(refusal.value)


def test_a_redirect_is_not_followed():
    def answer(_, path, __):
        return (302, {}, ("Location", "/login")) if path == "/hook" else (200, {})

    with json_server(answer) as port, pytest.raises(_webhook.RefusedError, match="status 302"):
        Webhook(f"http://127.0.0.1:{port}/hook").post("run", ["slow"], "id")


def posted_to(path, lines):
    bodies = []
    with json_server(lambda _, __, body: (200, bodies.append(json.loads(body)))) as port:
        Webhook(f"http://127.0.0.1:{port}{path}").post("run", lines, "id")
    return bodies[0]


def test_each_chat_gets_what_it_accepts():
    lines = ["<users/all> & @everyone [click](http://x) " + "long " * 100] * 12
    slack = posted_to("/services/T/B/x", lines)
    google = posted_to("/v1/spaces/x/messages?key=k&token=t", lines)
    discord = posted_to("/api/webhooks/1/x", lines)
    teams = posted_to("/workflows/1/triggers/manual/paths/invoke?sig=x", lines)

    assert [*slack] == [*google] == [*posted_to("/api/webhooks/1/x/slack", lines)] == ["text"]
    assert ("&amp;" in slack["text"], "&amp;" in google["text"]) == (True, False)
    assert (len(discord["content"]) <= 2000, discord["allowed_mentions"]) == (True, {"parse": []})
    (card,) = teams["attachments"]
    assert (teams["type"], card["contentType"], card["content"]["type"]) == (
        *("message", "application/vnd.microsoft.card.adaptive", "AdaptiveCard"),
    )
    in_teams = "\n".join(block["text"] for block in card["content"]["body"])
    for text in (slack["text"], google["text"], discord["content"], in_teams):
        assert len(text) <= 4000 and text.endswith("more: see xfleet explain\nid id")
        assert not any(active in text for active in ("<users", "@everyone", "]("))


@pytest.mark.parametrize(
    ("status", "retry_after", "pauses"),
    [
        (503, "", [2, 4, 8, 16]),
        (429, "7", [7, 7, 8, 16]),
        (429, formatdate(1_000_100, usegmt=True), [100, 4]),
    ],
)
def test_it_backs_off_and_for_as_long_as_it_is_asked(monkeypatch, status, retry_after, pauses):
    clock = SimpleNamespace(now=1_000_000)
    clock.time = clock.monotonic = lambda: clock.now
    monkeypatch.setattr(_webhook, "time", clock)
    with json_server(lambda *_: (status, {}, ("Retry-After", retry_after))) as port:
        hook = Webhook(f"http://127.0.0.1:{port}/")
        for pause in pauses:
            with pytest.raises(_webhook.NotPostedError):
                hook.post("run", ["slow"], "id")
            clock.now += pause - 1
            assert hook.is_resting
            clock.now += 1
            assert not hook.is_resting
