"""The streaming job.

new files -> reconcile -> read and commit, by window -> summarise by run -> tidy, index, report
"""

import time

import apache_beam as beam
from apache_beam.transforms.periodicsequence import PeriodicImpulse

from xfleet.inputs import Job, Watching
from xfleet.store import DETACHED_RENEWAL_SECONDS, Folder, hold_for_detached_job
from xfleet.transforms import (
    AdmitArrivals,
    CommitWindows,
    PollInputs,
    ReadNotifications,
    RefreshIndexes,
    folder_of,
)


def build(pipeline: beam.Pipeline, job: Job, watching: Watching) -> None:
    if watching.subscription:
        arrivals = pipeline | ReadNotifications(job, watching.subscription)
    else:
        arrivals = pipeline | PollInputs(job, poll_seconds=watching.poll_seconds or 10)
    inputs = arrivals | AdmitArrivals(job, settle_seconds=watching.settle_seconds)
    commits = inputs | CommitWindows(job, window_seconds=watching.poll_seconds or 10)
    commits | RefreshIndexes(job, report=watching.report)


def hold_the_folder(pipeline: beam.Pipeline, job: Job) -> None:
    """For a job that goes on after its launcher has left."""
    ticks = PeriodicImpulse(time.time(), fire_interval=DETACHED_RENEWAL_SECONDS)
    pipeline | "Lease" >> ticks | beam.Map(_renew, folder_of(pipeline, job.output))


def _renew(_: object, folder: Folder) -> None:
    hold_for_detached_job(folder)
