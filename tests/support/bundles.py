"""The work of a job's workers, with no runner."""

from xfleet.inputs import Bundle, Job, discover, processed, starting
from xfleet.storage import Storage
from xfleet.store import Folder


def planned(logs, output):
    job, folder = Job([logs], output), Folder.at(Storage(), output)
    with starting(job, discover(folder.storage, job.inputs).found, folder) as start:
        return folder, start.plan.to_read


def run_bundle(folder, inputs):
    bundle = Bundle(folder)
    for work in inputs:
        bundle.add(processed(work, folder.storage))
    bundle.commit()


def commit_one_by_one(logs, output):
    folder, inputs = planned(logs, output)
    for work in inputs:
        run_bundle(folder, [work])
