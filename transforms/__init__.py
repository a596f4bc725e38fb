"""The steps of xfleet's jobs, for pipelines of your own. docs/library.md has examples."""

from xfleet.inputs import Job, LoadedInput
from xfleet.transforms._admit import AdmitArrivals
from xfleet.transforms._commit import CommitResults
from xfleet.transforms._indexes import DistinctNodes, TidyAndIndex, WriteIndexes
from xfleet.transforms._lease import UnderLease, WhileLeased
from xfleet.transforms._match import FindInputs, PlannedInputs, ReconcileInputs
from xfleet.transforms._merge import MergeCommits
from xfleet.transforms._models import ProcessModels
from xfleet.transforms._modules import DeduplicateModules, ReadModules
from xfleet.transforms._nodes import DeduplicateNodes, ReadNodeRecords
from xfleet.transforms._refresh import FirstSightings, RefreshIndexes
from xfleet.transforms._replay import ReplayNodes
from xfleet.transforms._runs import SummarizeRuns
from xfleet.transforms._sources import PollInputs, ReadNotifications, ticks
from xfleet.transforms._spread import CreateShares, LocalRunner
from xfleet.transforms._steps import ConvertToTraces, MeasureProfiles, ReadInputs
from xfleet.transforms._storage import fetch_secret, folder_of
from xfleet.transforms._tables import ReadTable, ToBatches, ToRows, table_schema
from xfleet.transforms._windows import CommitWindows

__all__ = [
    "AdmitArrivals",
    "CommitResults",
    "CommitWindows",
    "ConvertToTraces",
    "DeduplicateModules",
    "DeduplicateNodes",
    "FindInputs",
    "FirstSightings",
    "Job",
    "LoadedInput",
    "MeasureProfiles",
    "PollInputs",
    "ReadInputs",
    "ReadModules",
    "ReadNodeRecords",
    "ReadNotifications",
    "ReadTable",
    "ReconcileInputs",
    "RefreshIndexes",
    "ReplayNodes",
    "SummarizeRuns",
    "ToBatches",
    "ToRows",
    "WriteIndexes",
    "table_schema",
]
