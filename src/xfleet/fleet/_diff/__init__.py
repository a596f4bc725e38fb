"""What changed between two runs. docs/diff.md has the rules."""

from xfleet.fleet._diff._cause import cause_of_change
from xfleet.fleet._diff._comparing import Diff, compare, diff_runs
from xfleet.fleet._diff._op_changes import OpChange
from xfleet.fleet._diff._step_changes import StepChange, step_changes
