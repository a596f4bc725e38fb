"""A job's history. docs/diff.md has the method."""

from xfleet.fleet._trend._history import PastRun, history, runs_by_job
from xfleet.fleet._trend._trend import TrendRow, examine_job, find_trend
