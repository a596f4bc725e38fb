import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from tests.support.bundles import commit_one_by_one
from tests.support.commands import put, query
from tests.support.spaces import event, host, space
from xfleet import transforms as xf
from xfleet.storage import Storage
from xfleet.store import Catalog, Folder, _rewriting, _tidy


def test_workers_merge_the_commits_and_keep_only_current_rows(tmp_path, monkeypatch):
    job, folder = (
        xf.Job([tmp_path / "logs"], tmp_path / "out"),
        Folder.at(Storage(), tmp_path / "out"),
    )
    for hosts, op in [(20, "old"), (3, "newer")]:
        for index in range(hosts):
            put(tmp_path / f"logs/{index}.xplane.pb", space(host(event(op))))
        commit_one_by_one(tmp_path / "logs", job.output)
    monkeypatch.setattr(_rewriting, "_MOST_COMMITS", 5)
    monkeypatch.setattr(_tidy, "merge_commits", None)  # None may be left for the last step.

    with beam.Pipeline(FnApiRunner()) as pipeline:
        pipeline | beam.Create(["done"]) | xf.MergeCommits(job)

    assert [len(commit.entries) for commit in Catalog(folder).commits.values()] == [5] * 4
    ops = query(job.output, "SELECT name, count(*) FROM ops GROUP BY name ORDER BY name")
    assert ops == [("newer", 3), ("old", 17)]
