"""What the commands print for people: it fits, it says what it cuts, and names stay text."""

import contextlib
import csv
import fcntl
import gzip
import io
import os
import pty
import struct
import subprocess
import tempfile
import termios

import pytest

from tests.support.commands import (
    COMMAND,
    ROOT,
    SAMPLE_PROFILE,
    SAMPLES,
    put,
    query,
    xfleet,
    xfleet_process,
)
from tests.support.jobs import LONG_KERNEL, ingest, write_run
from xfleet.fleet import Fleet, diff_runs, explain_run

SLOW_HOST = SAMPLES / "plugins/profile/slow-host"


@pytest.fixture(scope="module")
def long_names(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long-names")
    write_run(folder / "before", {LONG_KERNEL: 10, "x" * 500: 2})
    write_run(folder / "after", {LONG_KERNEL: 15, "x" * 500: 4}, late={LONG_KERNEL: 25})
    return ingest(folder)


def in_a_terminal(width, *arguments):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, width, 0, 0))
    with subprocess.Popen([*COMMAND, *arguments], stdout=theirs, stderr=theirs):
        os.close(theirs)
        text = b""
        with contextlib.suppress(OSError):  # Which is how a terminal ends.
            while more := os.read(ours, 4096):
                text += more
    os.close(ours)
    return text.decode().splitlines()


def test_diff_fits_a_real_terminal_and_keeps_its_numbers(long_names):
    lines = in_a_terminal(80, "diff", long_names, "before", "after")
    assert 60 < max(map(len, lines)) <= 80
    (row,) = (line.split() for line in lines if line.startswith("my_kernel"))
    assert [round(float(cell)) for cell in row[-3:]] == [10, 25, 15]
    assert "To fit 80 columns, long names are cut" in " ".join(lines)


@pytest.mark.parametrize("width", [60, 120])
@pytest.mark.parametrize("words", [["stragglers"], ["runs"], ["explain"], ["sql", "FROM ops"]])
def test_other_output_fits_too(long_names, words, width):
    lines = in_a_terminal(width, words[0], long_names, *words[1:])
    # A name in a sentence is not broken, so that it can be copied.
    assert width / 2 < max(len(line) for line in lines if "`xxx" not in line) <= width


def test_a_narrow_table_keeps_what_tells_its_rows_apart(sample_output):
    titles = in_a_terminal(70, "explain", sample_output, "--run=baseline", "--by=part")[0].split()
    assert {"activity", "cost_ms"} <= {*titles} and "step_name" not in titles
    lines = in_a_terminal(80, "stragglers", sample_output)
    assert "load_batch" in next(line for line in lines if line.startswith("slow-host  worker-3"))


def test_a_pipe_gets_short_rows_from_diff_and_whole_ones_from_the_rest(long_names):
    assert max(map(len, xfleet("diff", long_names, "before", "after").out.splitlines())) <= 200
    assert LONG_KERNEL in xfleet("diff", long_names, "before", "after", "--format=csv").out
    assert LONG_KERNEL in xfleet("sql", long_names, "SELECT name FROM ops").out


def test_a_list_of_runs_that_is_cut_says_so(tmp_path):
    for number in range(13):
        write_run(tmp_path / f"night{number}", {"dot": 10}, hosts=1, steps=3, seed=number)
    output = ingest(tmp_path)
    for typed in ("night", "day"):
        assert xfleet("explain", output, "--run", typed).err.endswith(", and 3 more\n")


def test_control_characters_are_escaped_in_sentences_and_csv(tmp_path):
    name, escaped = "a\nb\x1b[2J\tc\u202e", r"a\nb\x1b[2J\tc\u202e"
    write_run(tmp_path / "before", {"dot": 10, name: 1})
    write_run(tmp_path / "after", {"dot": 10, name: 1}, late={name: 9})
    fleet = Fleet(output := ingest(tmp_path))
    straggler = next(f for f in explain_run(fleet, "after").findings if f.hosts)
    assert (straggler.cause, escaped in straggler.text) == (name, True)
    assert escaped in diff_runs(fleet, "before", "after").findings[0]
    for command in (["explain"], ["stragglers"], ["diff", "before", "after"]):
        for form in ("table", "csv"):
            ran = xfleet(command[0], output, *command[1:], "--format", form)
            assert escaped in ran.out
            assert "".join((ran.out + ran.err).splitlines()).isprintable()
    (row,) = csv.DictReader(io.StringIO(xfleet("stragglers", output, "--format=csv").out))
    assert row["cause"] == escaped
    assert xfleet("stragglers", output, "--format=json").rows[0]["cause"] == name


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("--json", "; did you mean --format json?"),
        ("--csv", "; did you mean --format csv?"),
        ("--fail", "; did you mean --fail_over?"),
        ("--steps", "; did you mean --step?"),
        ("--s3_endpoint", "; did you mean --s3_endpoint_url?"),
        ("--verbose", ""),
    ],
)
def test_a_typo_is_matched_with_our_flags_first(typed, hint):
    assert xfleet("diff", "out", "a", "b", typed).err == f"xfleet: unknown option {typed}{hint}\n"


def test_profiles_are_explained_at_once_and_nothing_is_left(sample_output, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    stored = xfleet("explain", sample_output, "--run=slow-host")
    for inputs in ([SLOW_HOST], [*SLOW_HOST.iterdir()], [SAMPLES, "--run=slow"]):
        ran = xfleet("explain", *inputs)
        assert (ran.status, ran.out) == (0, stored.out)
    assert [*tmp_path.glob("xfleet-*")] == []
    trace = xfleet("explain", ROOT / "tests/data/pytorch/host.pt.trace.json.gz", "--format=json")
    assert (trace.rows[0]["reason"], trace.err) == ("input", "")


def test_explain_names_a_bad_profile_and_explains_the_rest(tmp_path):
    put(tmp_path / "run/a.xplane.pb.gz", gzip.compress(SAMPLE_PROFILE.read_bytes()))
    put(tmp_path / "run/b.xplane.pb", b"")
    ran = xfleet("explain", tmp_path, "--step_marker=load_batch")
    assert (ran.status, "b.xplane.pb: it is empty" in ran.err) == (3, True)
    assert "20 `load_batch` steps" in ran.out


def test_explain_refuses_what_it_would_have_to_ignore(sample_output, tmp_path):
    assert "name it alone" in xfleet("explain", sample_output, SLOW_HOST).err
    assert "give it to `xfleet run`" in xfleet("explain", sample_output, "--step_marker=x").err
    assert "nothing matched" in xfleet("explain", tmp_path / "typo").err
    assert xfleet("explain").status == 2


def test_the_command_does_not_import_a_notebooks_libraries():
    ran = xfleet_process("explain", SLOW_HOST, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in ran.err.splitlines()}
    assert ran.status == 0 and "pyarrow.lib" in imported
    assert imported.isdisjoint({"pandas.core", "IPython.core"})


def test_times_print_without_pandas(sample_output):
    ran = xfleet_process("sql", sample_output, "SELECT TIMESTAMP '2020-01-02', INTERVAL 1 DAY")
    assert (ran.status, "2020-01-02 00:00:00" in ran.out) == (0, True)


def test_the_budget_as_json_adds_up_to_the_step(sample_output):
    rows = xfleet("explain", SLOW_HOST, "--by=part", "--format=json").rows
    ((overall_ms,),) = query(sample_output, "SELECT overall_ms FROM runs WHERE run = 'slow-host'")
    assert sum(row["cost_ms"] for row in rows) == pytest.approx(overall_ms, abs=1e-4)
    assert [(row["part"], row["cause"]) for row in rows[:2]] == [
        ("collective", None),
        ("idle", "load_batch"),
    ]
