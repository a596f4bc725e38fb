"""Where a host's time went: by op, by kernel and by step. docs/measures.md has the definitions."""

from xfleet.measures._activities import Activity
from xfleet.measures._classify import Op, Role, family, is_device, without_program_id
from xfleet.measures._devices import Peaks, gpu_flops
from xfleet.measures._doubts import OUTSIDE_STEPS, RUNS_AHEAD
from xfleet.measures._intervals import nesting_order
from xfleet.measures._likeness import (
    ALIKE,
    Program,
    Sketch,
    are_separate_jobs,
    are_unlike,
    collective_drift,
    could_be_one_job,
    likeness,
    program_of,
    sketch_of,
)
from xfleet.measures._measure import Measures, device_names, steps_of, why_not_measured
from xfleet.measures._names import HELPER_PLANE
from xfleet.measures._outline import Spans, outline, step_spans
from xfleet.measures._plane_times import BUSY_ROLES
from xfleet.measures._scopes import scope_path
from xfleet.measures._stalls import (
    FEWEST_FOR_AN_OUTLIER,
    OUTLIER_DEVIATIONS,
    OUTLIER_EXCESS,
    stalled_steps,
)
from xfleet.measures._step_tables import IDLE, OTHER_STEP_OPS, STEP_OPS
from xfleet.measures._step_views import step_view
from xfleet.measures._steps import EXECUTIONS, WHOLE_CAPTURE
from xfleet.measures._strips import read_strip
from xfleet.measures._sweep import lanes
from xfleet.measures._tables import DEVICES, MODULES, PROFILE_TABLES, PROFILE_VIEWS, measure_profile

__all__ = ["measure_profile"]
