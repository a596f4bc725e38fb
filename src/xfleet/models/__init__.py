"""The jobs over models without Beam: what `transform`, `estimate`, `kernels` and `replay` store."""

from xfleet.models._command import ModelCommand, process_model
from xfleet.models._estimating import (
    ESTIMATE_DOCUMENT,
    ESTIMATE_SUMMARY,
    ESTIMATES,
    EstimateCommand,
)
from xfleet.models._kernels import KernelsCommand
from xfleet.models._planning import starting_on_models
from xfleet.models._transforming import CHECKS, TRANSFORM_SUMMARY, TransformCommand
from xfleet.models._verdicts import REPLAYS, store_verdicts

__all__: list[str] = []
