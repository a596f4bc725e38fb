import pytest

from tests.support.commands import put, xfleet
from xfleet.cli._arguments import parse
from xfleet.cli._main import COMMANDS

CLEAN = "inputs: [a, b]\noutput: out\nmax_events: 1000000\nevents: true\nsteps: 10:20\n"


def settings(tmp_path, data, *flags):
    path = put(tmp_path / "job.yaml", data if isinstance(data, bytes) else data.encode())
    return vars(parse(COMMANDS, ["run", "--config", str(path), *flags])[1])


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("1000000", "1e6"),
        CLEAN.replace("1000000", "1_000_000  # a million"),
        CLEAN.replace("1000000", "'1.0E+6'"),
        CLEAN.replace("true", "Yes"),
        "---\n" + CLEAN.replace(" [a, b]", "\n  - a\n  - b") + "planes:\n",
    ],
)
def test_a_config_as_people_save_it(tmp_path, saved):
    found = settings(tmp_path, saved)
    wanted = ["inputs", "output", "max_events", "events", "steps", "planes"]
    assert [found[key] for key in wanted] == [["a", "b"], "out", 10**6, True, ((10, 20),), "all"]


def test_flags_win_and_beams_options_pass_through(tmp_path):
    config = CLEAN + "runner: FlinkRunner\nexperiments: [x, y]\nstreaming: no\nparallelism: 2\n"
    found = settings(tmp_path, config, "--runner", "PrismRunner", "c", "--max_events=5", "d")
    assert (found["inputs"], found["max_events"]) == (["c", "d"], 5)
    assert found["beam_args"] == [
        "--experiments=x",
        "--experiments=y",
        "--parallelism=2",
        "--runner=PrismRunner",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_event: 5", "unknown setting max_event; did you mean max_events?"),
        ("input: a", "did you mean inputs?"),
        ("runer: x", "did you mean runner?"),
        ("max_events: 1,000", "no commas"),
        ("max_events: 1.000", "thousands"),
        ("max_events: -1", "negative"),
        ("max_events: [1, 2]", "one value"),
        ("events: maybe", "true or false"),
        ("trim: longst", "invalid choice"),
        ("trim: split\ntrim: longest", "line 2: trim is set twice"),
        ("traces:\n  trim: split", "do not nest"),
        ("trim:split", "a space after the colon"),
        ("trim: split\n\tevents: true", "line 2: not valid YAML"),
        ("planes: “all”", "curly quotes"),
        ("time_window: 5:9", "needs a unit"),
        ("output: caf\xe9".encode("latin-1"), "not UTF-8"),
        ("trim: " + "[" * 5000, "nested too deeply"),
        ("#" * 2**20 + "\n", "over 1 MiB"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_wrong_config_is_named(tmp_path, text, message):
    path = put(tmp_path / "job.yaml", text if isinstance(text, bytes) else text.encode())
    ran = xfleet("run", "in", "--output", tmp_path, "--config", path)
    assert (ran.status, ran.err.count("\n")) == (2, 1)
    assert message in ran.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "in", "--output=o", "--max-events=5"], "did you mean --max_events?"),
        (["run", "in", "--outpt=o"], "did you mean --output?"),
        (["run", "in", "--output=o", "--direct_workers=2"], "did you mean --direct_num_workers?"),
        (["run", "in", "--output=o", "--direct_num_workers=two"], "invalid int value"),
        (["run", "in", "--output=o", "--runner=Dataflo"], "runner"),
        (["run", "--output=o"], "at least one INPUT"),
        (["straglers"], "did you mean stragglers?"),
        ([], "name a command"),
    ],
)
def test_a_wrong_command_line_is_named(words, message):
    ran = xfleet(*words)
    assert (ran.status, ran.out, ran.err.count("\n")) == (2, "", 1)
    assert message in ran.err
