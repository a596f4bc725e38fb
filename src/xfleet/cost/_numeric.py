"""Fourier transforms, linear algebra and fused recurrent networks, by their textbook counts."""

import math
from collections.abc import Callable

from xfleet.cost._formulas import WEIGHTS, Counts, Formula, formula, least, moving_all
from xfleet.cost._task import Task
from xfleet.graph import Tensor, as_shape, broadcast, directions, transformed_axes
from xfleet.protos.tensor_pb2 import DT_COMPLEX64, DT_COMPLEX128

NUMERIC: dict[str, Formula] = {}


@formula(" ".join(k + "FFT" + d for k in ("", "I", "R", "IR") for d in ("", "2D", "3D")), NUMERIC)
def _fourier(task: Task) -> Counts:
    """5 n log2 n for each signal of n points, and half of that if they are real."""
    is_real, axes = "RFFT" in task.op, transformed_axes(task.op)
    result = [abs(size) for size in task.outputs[0].shape or (1,)]
    lengths = map(abs, as_shape(task.inputs[1])) if is_real else result[-axes:]
    points = max(math.prod(lengths), 1)
    each = (2.5 if is_real else 5) * points * math.log2(points)
    return moving_all(task, round(math.prod(result[:-axes]) * each))


def _matrices(ops: str, count: Callable[[Task, int, int], float]) -> None:
    """`count` is for one real matrix, and takes its longer side and its shorter one."""

    def counts(task: Task) -> Counts:
        shapes = [(1, 1, *map(abs, tensor.shape or ())) for tensor in task.inputs[:2]]
        batch = math.prod(broadcast(*(shape[:-2] for shape in shapes)))
        # A product of two complex numbers takes four real ones.
        weight = 4 if task.inputs[0].dtype in (DT_COMPLEX64, DT_COMPLEX128) else 1
        each = count(task, max(shapes[0][-2:]), min(shapes[0][-2:]))
        return moving_all(task, round(weight * batch * each))

    formula(ops, NUMERIC)(counts)


def _right_sides(task: Task) -> int:
    return abs((task.inputs[1].shape or (1,))[-1])


def _householder(m: int, n: int) -> float:
    return 2 * m * n**2 - 2 * n**3 / 3


_matrices("Cholesky", lambda _, m, n: n**3 / 3)
_matrices("Lu MatrixDeterminant LogMatrixDeterminant", lambda _, m, n: 2 * n**3 / 3)
_matrices("CholeskyGrad", lambda _, m, n: n**3)
_matrices("MatrixInverse", lambda _, m, n: 2 * n**3)
_matrices("MatrixSquareRoot", lambda _, m, n: 28 * n**3)
_matrices("MatrixTriangularSolve", lambda t, m, n: n**2 * _right_sides(t))
_matrices("MatrixSolve", lambda t, m, n: 2 * n**3 / 3 + 2 * n**2 * _right_sides(t))
_matrices("MatrixSolveLs", lambda t, m, n: m * n**2 + n**3 / 3 + 2 * n * (m + n) * _right_sides(t))
_matrices("Qr", lambda _, m, n: 2 * _householder(m, n))  # Once for R, and once to form Q.
_matrices(
    "Svd",
    lambda t, m, n: (
        6 * m * n**2 + 20 * n**3 if t.node.attr("compute_uv").b else 2 * _householder(m, n)
    ),
)
_matrices("SelfAdjointEigV2", lambda t, m, n: (9 if t.node.attr("compute_v").b else 4 / 3) * n**3)
_matrices("Eig", lambda t, m, n: (25 if t.node.attr("compute_v").b else 10) * n**3)

# Of each kind of cell: how many gates it has, and what one unit costs beside the products.
_CELLS = {
    b"lstm": (4, 3 * WEIGHTS["Sigmoid"] + 2 * WEIGHTS["Tanh"] + 8),
    b"gru": (3, 2 * WEIGHTS["Sigmoid"] + WEIGHTS["Tanh"] + 8),
    b"rnn_tanh": (1, WEIGHTS["Tanh"] + 1),
    b"rnn_relu": (1, 2),
}
_A_GATE_BACKWARDS = 6


def _cells(kind: bytes, rows: int, width: int, units: int, products: int, is_forward: bool) -> int:
    """Each of `products` multiplies the `rows`, of inputs and states, by the weights."""
    gates, a_unit = _CELLS[kind]
    rest = a_unit if is_forward else gates * _A_GATE_BACKWARDS
    return rows * units * (products * 2 * gates * (width + units) + rest)


@formula("LSTMBlockCell GRUBlockCell LSTMBlockCellGrad GRUBlockCellGrad", NUMERIC)
def _one_cell(task: Task) -> Counts:
    (rows, width), (_, units) = (least(tensor, 2) for tensor in task.inputs[:2])
    products = task.op != "LSTMBlockCellGrad"  # Which leaves them to MatMul nodes.
    kind = b"gru" if "GRU" in task.op else b"lstm"
    return moving_all(task, _cells(kind, rows, width, units, products, "Grad" not in task.op))


@formula("BlockLSTM BlockLSTMV2 BlockLSTMGrad BlockLSTMGradV2", NUMERIC)
def _block(task: Task) -> Counts:
    length, x, state, *_ = task.inputs
    (steps, batch, width), is_forward = least(x, 3), "Grad" not in task.op
    rows = batch * min(steps, _value_or(length, steps))
    products = 1 if is_forward else 2  # Backwards, for the inputs and for the weights.
    return moving_all(task, _cells(b"lstm", rows, width, least(state, 2)[1], products, is_forward))


def _value_or(scalar: Tensor, default: int) -> int:
    return int(scalar.value.item()) if scalar.value is not None and scalar.is_constant else default


@formula(
    " ".join(f"CudnnRNN{way}{v}" for way in ("", "Backprop") for v in ("", "V2", "V3")), NUMERIC
)
def _layers(task: Task) -> Counts:
    (*rows, width), state = least(task.inputs[0], 3), least(task.inputs[1], 3)
    is_batch_first = "time_major" in task.node.attrs and not task.node.attr("time_major").b
    ways, units, is_forward = directions(task.node), state[2], "Backprop" not in task.op
    widths = [width, *[ways * units] * (state[is_batch_first] // ways - 1)]
    kind, products = task.node.attr("rnn_mode").s, 1 if is_forward else 2
    layers = (_cells(kind, math.prod(rows), each, units, products, is_forward) for each in widths)
    return moving_all(task, ways * sum(layers))
