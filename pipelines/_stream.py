"""The streaming job.

new files -> reconcile -> read and commit, by window -> summarise by run -> tidy, index, report
"""

import apache_beam as beam

from xfleet.inputs import Job, Watching
from xfleet.transforms import (
    AdmitArrivals,
    CommitWindows,
    PollInputs,
    ReadNotifications,
    RefreshIndexes,
    WhileLeased,
)


def build(pipeline: beam.Pipeline, job: Job, watching: Watching, *, is_detached: bool) -> None:
    """A job that `is_detached` goes on after its launcher has left, and so holds the folder."""
    if watching.subscription:
        arrivals = pipeline | ReadNotifications(job, watching.subscription)
    else:
        arrivals = pipeline | PollInputs(job, poll_seconds=watching.poll_seconds or 10)
    if is_detached:
        arrivals |= WhileLeased(job.output)
    inputs = arrivals | AdmitArrivals(job, settle_seconds=watching.settle_seconds)
    commits = inputs | CommitWindows(job, window_seconds=watching.poll_seconds or 10)
    commits | RefreshIndexes(job, report=watching.report)
