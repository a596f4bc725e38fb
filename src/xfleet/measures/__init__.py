"""Where a host's time went: by op, by kernel and by step. docs/measures.md has the definitions."""

from xfleet.measures._call_tables import ALLOCATIONS, STEP_CALLS, UNFUSED_ATTENTION, VARYING
from xfleet.measures._devices import Peaks
from xfleet.measures._doubts import Fault
from xfleet.measures._intervals import nesting_order
from xfleet.measures._likeness import (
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
from xfleet.measures._measure import (
    Measures,
    device_names,
    stalled_steps,
    steps_of,
    why_not_measured,
)
from xfleet.measures._op_tables import KERNELS, OP_SIZES, OPS
from xfleet.measures._outline import Spans, outline, step_spans
from xfleet.measures._roofline import is_believable
from xfleet.measures._step_tables import (
    HOST_OPS,
    IDLE,
    PART_COLUMNS,
    PROFILE_VIEWS,
    STEP_GRAPHS,
    STEP_LAUNCHES,
    STEP_OPS,
    STEP_PARTS,
    STEPS,
)
from xfleet.measures._sweep import lanes
from xfleet.measures._tables import (
    COLLECTIVE_SPANS,
    DEVICES,
    DOUBTS,
    MODULES,
    POSSIBLE_WAITS,
    PROFILE_TABLES,
    measure_profile,
)
from xfleet.measures.calls._formulas import ELEMENTWISE_FAMILIES, MATRIX_FAMILIES, Family
from xfleet.measures.calls._graphs import Captured, graphs_captured_in
from xfleet.measures.calls._memory import Allocation
from xfleet.measures.calls._places import Phase
from xfleet.measures.calls._plane_calls import Amounts
from xfleet.measures.dependencies._graph import (
    EARLIER,
    NO_WORK,
    Links,
    Pieces,
    StepGraph,
    Tasks,
    Work,
)
from xfleet.measures.ops._classify import BUSY_ROLES, OTHER_OPS, Op, Role
from xfleet.measures.ops._pools import pool_of, pools_among
from xfleet.measures.runtimes._marks import MIXED, NO_REQUESTS, SERVING_PHASES, UNKNOWN
from xfleet.measures.runtimes._names import (
    ALLOCATING_CALL,
    COMMUNICATION_KERNEL,
    DEVICE_PLANE,
    FUSABLE_OPTIMIZER,
    FUSED_UPDATE,
    OPTIMIZER_STEP,
    PYTORCH_OP,
    REMATERIALIZED,
    SURE_CHECKPOINT,
    SURE_INPUT_WORD,
    family,
    is_chip,
    is_device,
    without_program_id,
)
from xfleet.measures.runtimes._user_code import scope_path
from xfleet.measures.steps._launching import Launching
from xfleet.measures.steps._steps import (
    BETWEEN_REQUESTS,
    EXECUTIONS,
    NOT_STEPS,
    REPETITION,
    SIZES,
    WHOLE_CAPTURE,
    main_kind,
    outliers,
    size_classes,
    trusted_steps,
)
from xfleet.measures.time._activities import NOT_THE_HOSTS, Activity, Sync
from xfleet.measures.time._op_sums import (
    NOT_RUN,
    ON_THE_HOST,
    OpsByStep,
    WorkerSteps,
    fill_first_gap,
    on_the_host,
    read_by_step,
    sum_ops,
)
from xfleet.measures.time._plane_times import read_strip
from xfleet.measures.time._possible_waits import SPAN_FIELDS, STEP_FIELDS

__all__ = ["measure_profile"]
