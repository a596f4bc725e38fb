"""The steps of xfleet's jobs, for pipelines of your own. docs/library.md has examples."""

from xfleet._ingest.job import Job
from xfleet.transforms._admit import AdmitArrivals
from xfleet.transforms._indexes import WriteIndexes
from xfleet.transforms._ingest import CollectNodes, ConvertProfiles
from xfleet.transforms._match import MatchInputs
from xfleet.transforms._modules import DeduplicateModules, ReadModules
from xfleet.transforms._nodes import DeduplicateNodes, ReadNodeRecords
from xfleet.transforms._refresh import FirstSightings, RefreshIndexes
from xfleet.transforms._replay import ReplayNodes
from xfleet.transforms._sources import PollInputs, ReadNotifications
from xfleet.transforms._windows import CommitWindows

__all__ = [
    "AdmitArrivals",
    "CollectNodes",
    "CommitWindows",
    "ConvertProfiles",
    "DeduplicateModules",
    "DeduplicateNodes",
    "FirstSightings",
    "Job",
    "MatchInputs",
    "PollInputs",
    "ReadModules",
    "ReadNodeRecords",
    "ReadNotifications",
    "RefreshIndexes",
    "ReplayNodes",
    "WriteIndexes",
]
