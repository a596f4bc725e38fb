"""The model of a run, and its loader. docs/concepts.md defines the terms."""

from xfleet.run._collectives import INFERRED
from xfleet.run._loader import Loader, profiles_by_run
from xfleet.run._model import (
    Details,
    Device,
    Doubt,
    Host,
    HostGraph,
    HostOps,
    Module,
    Op,
    Part,
    Place,
    PlaneOps,
    Run,
    StepKind,
    Steps,
    StepTimeline,
    Worker,
    by_fullness,
    per_kind,
    per_run,
)

__all__: list[str] = []
