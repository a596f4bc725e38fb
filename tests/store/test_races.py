"""Bundles that run twice, and readers beside a `tidy`."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pyarrow.dataset
import pytest

from tests.support.bundles import planned, run_bundle
from tests.support.commands import SAMPLES, put, query, xfleet
from tests.support.folders import everything
from tests.support.spaces import event, host, space
from xfleet.fleet import Fleet
from xfleet.results import changed_runs, store_runs
from xfleet.storage import Storage
from xfleet.store import Catalog, Folder, _tidy, refresh_indexes, tidy
from xfleet.store._commits import Commit

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("began", ["earlier", "later"])
@pytest.mark.parametrize("shards", ["swept", "still there"])
def test_a_duplicate_bundle_that_commits_late(output, sample_output, monkeypatch, began, shards):
    folder, inputs = planned(SAMPLES, output)
    held = []
    if began == "later":
        run_bundle(folder, inputs)
    with monkeypatch.context() as patch:
        patch.setattr(Commit, "write", lambda commit, _: held.append(commit))
        run_bundle(folder, inputs)
    if began == "earlier":
        run_bundle(folder, inputs)
    if shards == "swept":
        assert "10 unchanged" in xfleet("run", SAMPLES, "--output", output).out
        assert not any((output / name).exists() for name in held[0].shard_sizes)
    else:
        tidy(Catalog(folder))

    held[0].write(folder)

    assert query(output, "FROM ops ORDER BY ALL") == query(sample_output, "FROM ops ORDER BY ALL")
    assert "10 unchanged" in xfleet("run", SAMPLES, "--output", output).out
    assert everything(output) == everything(sample_output)
    assert pyarrow.dataset.dataset(output / "tables/files").count_rows() == 10


def test_a_duplicate_bundle_does_not_bring_back_what_was_forgotten(output):
    folder, inputs = planned(SAMPLES, output)
    run_bundle(folder, inputs)
    xfleet("forget", output, "--run=baseline")
    run_bundle(folder, inputs)
    assert query(output, "SELECT DISTINCT run FROM ops") == [("slow-host",)]


def test_every_bundle_of_the_job_runs_twice(output, sample_output):
    ran = xfleet("run", SAMPLES, "--output", output, "--direct_runner_bundle_repeat=1")
    assert (ran.status, ran.err) == (0, "")
    assert everything(output) == everything(sample_output)


def small_commits(logs, output, count):
    for number in range(count):
        put(logs / f"r{number % 3}/{number}.xplane.pb", space(host(event(f"op{number}"))))
    folder, inputs = planned(logs, output)
    for work in inputs:
        run_bundle(folder, [work])
    return folder


@pytest.mark.parametrize("attempt", range(3))
def test_the_end_of_the_job_runs_several_times_at_once(tmp_path, output, attempt):
    folder = small_commits(tmp_path / "logs", output, 24)

    def finish(_):
        catalog = Catalog(folder)
        store_runs(catalog, changed_runs(catalog))
        tidy(catalog)
        refresh_indexes(catalog)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(finish, range(3)))

    assert "24 unchanged" in xfleet("run", tmp_path / "logs", "--output", output).out
    xfleet("run", tmp_path / "logs", "--output", tmp_path / "clean")
    assert everything(output) == everything(tmp_path / "clean")


def test_a_reader_sees_everything_wherever_tidy_overtakes_it(tmp_path, monkeypatch):
    """A whole `tidy` happens just before the reader's nth look at the disk, for every n."""
    monkeypatch.setattr(_tidy, "_SMALL_COMMITS_ALLOWED", 2)
    small_commits(tmp_path / "logs", tmp_path / "untidy", 4)
    output, real_stat, moment = tmp_path / "out", os.stat, 0

    def stat(path, **options):
        nonlocal left
        if str(path).startswith(str(output)) and (left := left - 1) == 0:
            tidy(Catalog(Folder.at(Storage(), output)))
        return real_stat(path, **options)

    left = 0
    while left <= 0:
        shutil.rmtree(output, ignore_errors=True)
        shutil.copytree(tmp_path / "untidy", output)
        left = moment = moment + 1
        with monkeypatch.context() as patch:
            patch.setattr(os, "stat", stat)
            assert len(Fleet(output).sql("FROM ops")) == 4, moment
    assert moment > 16
