"""What a graph would cost on some devices, and how that compares with a profile."""

from xfleet.cost._describing import op_counts, scatter_plot, schedule_trace, summary, totals
from xfleet.cost._estimate import Estimate, EstimateOptions, estimate_model
from xfleet.cost._kernels import Kernels, kernels_of, record_kernels
from xfleet.cost._measured import Comparison, compare_with_profile

__all__ = [
    "Comparison",
    "Estimate",
    "EstimateOptions",
    "compare_with_profile",
    "estimate_model",
    "record_kernels",
]
