"""The steps of xfleet's jobs, for pipelines of your own. docs/library.md has examples."""

from xfleet._ingest.job import Job
from xfleet.transforms._indexes import WriteIndexes
from xfleet.transforms._ingest import CollectNodes, ConvertProfiles
from xfleet.transforms._match import MatchInputs
from xfleet.transforms._modules import DeduplicateModules, ReadModules
from xfleet.transforms._nodes import DeduplicateNodes, ReadNodeRecords

__all__ = [
    "CollectNodes",
    "ConvertProfiles",
    "DeduplicateModules",
    "DeduplicateNodes",
    "Job",
    "MatchInputs",
    "ReadModules",
    "ReadNodeRecords",
    "WriteIndexes",
]
