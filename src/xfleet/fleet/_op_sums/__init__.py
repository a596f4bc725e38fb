"""The one pass over a run's ops by step, which may be hundreds of millions of rows."""

from xfleet.fleet._op_sums._op_times import OP_TIMES, OpTime, OpTimes, load_op_times
from xfleet.fleet._op_sums._sums import sum_ops
