"""Whatever is done to the logs between jobs, an input is its contents, and nothing is lost."""

import gzip
import os
import random
import shutil
import subprocess

import pytest

from tests.support.bundles import Watcher
from tests.support.captures import (
    DAY,
    NOON,
    commits_of_runs,
    jax_capture,
    job,
    pytorch_capture,
    read,
    save,
    verdicts,
)
from tests.support.commands import COMMAND, as_a_user, put, query, results, xfleet
from tests.support.folders import (
    FORMAT_1,
    FORMAT_2_COMPLETE,
    contents,
    copy_format_1_inputs,
    copy_format_2_inputs,
    relocated,
)

pytestmark = pytest.mark.slow

CHORES = {
    "chmod": "chmod -R g+w logs",
    "touch": "find logs -type f -exec touch {} +",
    "cp -a": "cp -a logs new && rm -r logs && mv new logs",
    "cp -al": "cp -al logs snapshot",
    "cp -r": "cp -r logs new && rm -r logs && mv new logs",
    "gzip": "gzip -r logs",
}


@pytest.fixture
def logs(tmp_path):
    return tmp_path / "logs"


def night(logs, number):
    return save(
        logs / f"night{number}", jax_capture(NOON + number * DAY, late=number), "w{}.xplane.pb"
    )


@pytest.mark.parametrize("chore", CHORES)
def test_older_runs_keep_their_tags_and_are_not_read_again(logs, output, chore):
    for number in (1, 2):
        night(logs, number)
        read(logs, output, f"--tag=commit={number}")
    subprocess.run(CHORES[chore], shell=True, cwd=logs.parent, check=True)
    night(logs, 3)
    assert "8 unchanged" in read(logs, output, "--tag=commit=3").out
    assert commits_of_runs(output) == {"night1": "1", "night2": "2", "night3": "3"}


def test_a_late_host_and_a_forgotten_run_do_not_get_tonights_tag(logs, output):
    late = night(logs, 1)[3].rename(logs.parent / "late")
    read(logs, output, "--tag=commit=1")
    night(logs, 2)
    read(logs, output, "--tag=commit=2")
    xfleet("forget", output, "--run=night2")
    late.rename(logs / "night1/w3.xplane.pb")
    night(logs, 3)
    read(logs, output, "--tag=commit=3")
    assert commits_of_runs(output) == {"night1": "1", "night2": "2", "night3": "3"}


def test_a_finished_upload_and_a_backup_do_not_get_tonights_tag(logs, output):
    (trace,) = pytorch_capture(NOON, hosts=1)
    put(logs / "night0/a.json", trace[: len(trace) // 2])
    job(logs, output, "--tag=commit=0")
    night(logs, 1)
    job(logs, output, "--tag=commit=1")
    put(logs / "night0/a.json", trace)
    shutil.copytree(logs / "night1", logs / "backup")
    night(logs, 2)
    read(logs, output, "--tag=commit=2")
    assert commits_of_runs(output) == {"night0": "0", "night1": "1", "backup": "1", "night2": "2"}


@pytest.mark.parametrize("chore", [*CHORES.values(), "gzip -rk logs"])
def test_watch_does_not_bring_back_a_forgotten_run(logs, output, chore):
    night(logs, 1)
    put(logs / "night1/w0.trace.json.gz", gzip.compress(b'{"metadata":{"highres-ticks":true}}'))
    read(logs, output)
    xfleet("forget", output, "--run=night1")
    (watcher := Watcher(logs, output)).read().commit()
    subprocess.run(chore.replace("gzip -r", "gzip -qr") + "; true", shell=True, cwd=logs.parent)
    night(logs, 2)
    for each in (watcher, Watcher(logs, output)):
        each.read().commit()
        assert query(output, "SELECT DISTINCT run FROM files") == [("night2",)]


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        (lambda path: path.chmod(0), "Permission denied"),
        (lambda path: path.parent.chmod(0o400), "Permission denied"),
        (lambda path: path.write_bytes(b""), "it is empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "cut short"),
        (lambda path: path.write_bytes(b"version https://git-lfs"), "Git LFS"),
    ],
    ids=["locked", "folder locked", "emptied", "cut", "a pointer"],
)
def test_an_input_that_cannot_be_read_again_keeps_its_results(logs, output, harm, reason):
    culprit = night(logs, 2)[2]
    put(logs / "node_defs", b"")
    read(logs, output, "--tag=commit=2")
    before, data = results(output), culprit.read_bytes()
    harm(culprit)

    command = as_a_user if reason == "Permission denied" else xfleet
    ran = command("run", logs, "--output", output, "--no_report")

    assert (ran.status, ran.err) == (3, "")
    assert reason in ran.out.partition("keep their earlier results:")[2]
    assert results(output) == before
    culprit.parent.chmod(0o700), culprit.chmod(0o600), culprit.write_bytes(data)
    night(logs, 3)
    read(logs, output, "--tag=commit=3")
    assert verdicts(output) == {"night2": (4, "w2"), "night3": (4, "w3")}
    assert commits_of_runs(output) == {"night2": "2", "night3": "3"}


def test_a_bug_on_a_rerun_loses_no_rows(logs, output, monkeypatch):
    night(logs, 2)
    read(logs, output)
    before = results(output)
    monkeypatch.setattr("xfleet.inputs._steps.Measures", lambda *_: 1 / 0)
    ran = job(logs, output, "--events")
    assert (ran.status, "ZeroDivisionError" in ran.out, results(output)) == (3, True, before)


def test_merge_does_not_write_over_a_file_that_the_folder_needs(logs, output):
    given = night(logs, 1)[0]
    job(logs, output)
    (output.parent / "link").symlink_to(output)
    before = contents(output.parent)
    ours = [output / name for name in contents(output) if name.count("/") < 3][::3]
    for target in [*ours, given, output.parent / "link/traces/night1/w0.trace.json.gz"]:
        ran = xfleet("merge", output, "--run=night1", "--trace_format=json", "--to", target)
        assert (ran.status, "choose another" in ran.err) == (1, True), target
    assert contents(output.parent) == before
    assert xfleet("merge", output, "--run=night1", "--to", output / "traces/mine.json").status == 0


@pytest.mark.parametrize("traces", ["json", "none"])
def test_forget_on_a_full_disk(logs, output, traces):
    for number in (1, 2, 3):
        night(logs, number)
    job(logs, output, f"--trace_format={traces}")
    (disk := output.with_name("disk")).mkdir()
    script = """
        mount -t tmpfs -o size=2m tmpfs disk && cp -r out disk/out && mkdir disk/tmp || exit 99
        cat /dev/zero > disk/filler 2> /dev/null
        TMPDIR=$PWD/disk/tmp "$@" forget disk/out --run=night2; status=$?
        cp -r disk/out after; exit $status
    """
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *COMMAND]
    ran = subprocess.run(command, cwd=disk.parent, capture_output=True, text=True)

    assert (ran.returncode, "Dropped 1 run" in ran.stderr) == (0, True), ran.stderr
    after = disk.with_name("after")
    assert verdicts(after) == {"night1": (4, "w1"), "night3": (4, "w3")}
    assert not (after / "traces/night2").exists()
    shutil.rmtree(logs / "night2")
    for folder in (after, clean := disk.with_name("clean")):
        read(logs, folder, f"--trace_format={traces}")
    assert results(after) == results(clean)


@pytest.mark.parametrize("chore", ["chmod", "gzip"])
def test_format_2_keeps_its_names_and_tags(logs, output, chore):
    shutil.copytree(FORMAT_2_COMPLETE, output)
    about = "SELECT run, hosts, tags FROM runs ORDER BY run"
    before = query(output, about)
    read(copy_format_2_inputs(logs), output)
    subprocess.run(CHORES[chore] + "; true", shell=True, cwd=logs.parent, capture_output=True)
    night(logs, 3)
    read(logs, output, "--tag=commit=c")
    assert query(output, about) == sorted([*before, ("night3", 4, [("commit", "c")])])
    assert commits_of_runs(output)["nightly/night1"] == "a"


def test_format_1_keeps_its_names_and_gets_no_later_tag(logs, output):
    relocated(FORMAT_1, output, "gs://logs", copy_format_1_inputs(logs))
    before = query(output, "SELECT run, host FROM files ORDER BY ALL")
    subprocess.run(CHORES["chmod"], shell=True, cwd=logs.parent, check=True)
    night(logs, 3)
    read(logs, output, "--tag=commit=c")
    assert query(output, "SELECT run, host FROM files WHERE run <> 'night3' ORDER BY ALL") == before
    assert commits_of_runs(output) == {"gpu": None, "slow-host": None, "night3": "c"}


class Nights:
    """A log folder that gets a capture a night, and some housekeeping before each job."""

    def __init__(self, root, seed):
        self.root, self.chance = root, random.Random(seed)
        self.deserved = set()  # For each capture: its night, hosts, culprit and tag.
        self._names = (f"n{number}" for number in range(1000))

    @property
    def logs(self):
        return self.root / "logs"

    def folders(self):
        return sorted(self.logs.iterdir()) if self.logs.exists() else []

    def files(self):
        files = sorted(path for path in self.logs.rglob("*") if path.is_file())
        return self.chance.sample(files, self.chance.randint(0, len(files)))

    def capture(self, night):
        """In a new folder, or over or beside what an old one holds."""
        chance, late = self.chance, self.chance.randrange(3)
        folder = chance.choice(
            [self.logs / "latest", self.logs / next(self._names), *self.folders()]
        )
        stem = chance.choice(["w", "w", f"pod{night}-"])
        about = {"began": NOON + night * DAY, "hosts": 3, "late": late, "seed": night}
        if chance.random() < 0.5:
            files = pytorch_capture(**about)
            save(folder, chance.sample(files, 3), stem + "{}.json")
            self.deserved.add((night, 3, f"rank-{late}", str(night)))
            return
        is_split = chance.random() < 0.3
        for index, data in enumerate(jax_capture(**about)):
            below = f"2026_01_{5 + night:02}_12_00_0{index % 2}" if is_split else ""
            put(folder / below / f"{stem}{index}.xplane.pb", data)
        self.deserved.add((night, 3, f"{stem}{late}", str(night)))

    def touch(self):
        for path in self.files():
            os.utime(path, (self.chance.randrange(2**31),) * 2)

    def chmod(self):
        for path in self.files():
            path.chmod(self.chance.choice([0o600, 0o664]))

    def move(self):
        for folder in self.chance.sample(self.folders(), min(len(self.folders()), 1)):
            folder.rename(self.logs / next(self._names))

    def copy(self):
        """Of the logs and the output. Work goes on in the copy."""
        copy = shutil.copytree(self.root, self.root.with_name(next(self._names)))
        if self.chance.random() < 0.5:
            shutil.rmtree(self.root)
        self.root = copy

    def gzip(self):
        keep = self.chance.random() < 0.5
        for path in self.files():
            if path.suffix != ".gz":
                put(path.with_name(f"{path.name}.gz"), gzip.compress(path.read_bytes()))
                if not keep:
                    path.unlink()

    def overwrite(self):
        """With the same contents, as a second sync from the cluster does."""
        for path in self.files():
            path.write_bytes(path.read_bytes())

    def delete(self):
        for path in self.files():
            path.unlink()


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 7, 33])
def test_random_housekeeping(tmp_path, seed):
    nights = Nights(tmp_path / "first", seed)
    chores = ["touch", "chmod", "move", "copy", "gzip", "overwrite", "delete"]
    for number in range(5):
        for chore in nights.chance.choices(chores, k=3) if number else ():
            getattr(nights, chore)()
        nights.capture(number)
        read(nights.logs, output := nights.root / "out", f"--tag=commit={number}")

        days = dict(
            query(
                output, f"SELECT run, (wall_clock_ns // 1_000_000_000 - {NOON}) // {DAY} FROM runs"
            )
        )
        tags = commits_of_runs(output)
        found = [(days[run], *verdict, tags[run]) for run, verdict in verdicts(output).items()]
        assert sorted(found) == sorted(nights.deserved)
    traces = query(output, "SELECT traces[1], run || '/' || host FROM files")
    assert sorted(traces) == sorted(
        (f"traces/{name}", name.removesuffix(".trace.json.gz"))
        for name in contents(output / "traces")
    )
    ran = read(nights.logs, output)
    assert ("Moved" in ran.out, "Renamed" in ran.out) == (False, False)
