"""The work of a job's workers, with no runner."""

from xfleet.inputs import Bundle, Job, Listings, admit, discover, processed, starting
from xfleet.storage import Storage
from xfleet.store import Catalog, Folder, prepare


def planned(logs, output):
    job, folder = Job([logs], output), Folder.at(Storage(), output)
    with starting(job, discover(folder.storage, job.inputs).found, folder) as start:
        return folder, start.plan.to_read


def run_bundle(folder, inputs):
    bundle = Bundle(folder)
    for work in inputs:
        bundle.add(processed(work, folder.storage))
    bundle.commit()


class Watcher:
    """The turns of either kind of `watch`, one at a time."""

    def __init__(self, logs, output):
        self.job, self.folder = Job([logs], output), Folder.at(Storage(), output)
        self.listings, self.in_flight = Listings(Storage(), self.job), {}
        self.catalog = Catalog(self.folder)
        prepare(self.catalog)

    def read(self):
        """Returns the bundle, yet to be committed."""
        self.catalog.refresh()
        bundle = Bundle(self.folder)
        for work in admit(self.listings.news(), self.in_flight, self.job, self.catalog, 60).to_read:
            if loaded := processed(work, Storage()):
                bundle.add(loaded)
        return bundle


def commit_one_by_one(logs, output):
    folder, inputs = planned(logs, output)
    for work in inputs:
        run_bundle(folder, [work])
