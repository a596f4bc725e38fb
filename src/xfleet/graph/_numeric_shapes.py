"""The output shapes of Fourier transforms, linear algebra and fused recurrent networks."""

from xfleet.graph._node import Node
from xfleet.graph._shape_rules import as_shape, dims, known, rule
from xfleet.graph._tensors import Shape, Tensor, broadcast

rule("FFT IFFT FFT2D IFFT2D FFT3D IFFT3D MatrixSquareRoot CholeskyGrad")(lambda _, x, *r: x.shape)
rule("MatrixDeterminant")(lambda _, x: dims(x)[:-2])
rule("LogMatrixDeterminant")(lambda _, x: [dims(x)[:-2]] * 2)
rule("Lu")(lambda _, x: [x.shape, dims(x)[:-1]])
rule("MatrixSolve MatrixTriangularSolve MatrixSolveLs")(
    lambda _, a, b, *rest: (*broadcast(dims(a)[:-2], dims(b)[:-2]), dims(a)[-1], dims(b)[-1])
)
rule("SelfAdjointEigV2 Eig")(
    lambda node, x: [dims(x)[:-1], x.shape if node.attr("compute_v").b else (0,)]
)


def transformed_axes(op: str) -> int:
    return int(op[-2]) if op.endswith("D") else 1


@rule("RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D")
def _real_transform(node: Node, x: Tensor, length: Tensor) -> Shape:
    *outer, last = as_shape(length)
    if node.op.startswith("RFFT") and last > 0:
        last = last // 2 + 1
    return (*dims(x)[: -transformed_axes(node.op)], *outer, last)


@rule("Qr Svd")
def _factors(node: Node, x: Tensor) -> list[Shape]:
    *batch, rows, columns = dims(x)
    least, is_full = known(min, rows, columns), node.attr("full_matrices").b
    left = (*batch, rows, rows if is_full else least)
    if node.op == "Qr":
        return [left, (*batch, left[-1], columns)]
    right = (*batch, columns, columns if is_full else least)
    return [(*batch, least), *([left, right] if node.attr("compute_uv").b else [(0,), (0,)])]


rule("BlockLSTM BlockLSTMV2")(lambda _, n, x, c, *r: [(*dims(x, 3)[:2], dims(c, 2)[1])] * 7)
rule("LSTMBlockCell")(lambda _, x, c, *rest: [(dims(x, 2)[0], dims(c, 2)[1])] * 7)
rule("GRUBlockCell")(lambda _, x, h, *rest: [(dims(x, 2)[0], dims(h, 2)[1])] * 4)
rule("BlockLSTMGrad BlockLSTMGradV2")(lambda _, n, *inputs: [each.shape for each in inputs[:8]])
rule("CudnnRNNBackprop CudnnRNNBackpropV2 CudnnRNNBackpropV3")(
    lambda _, *inputs: [each.shape for each in inputs[:4]]
)


def directions(node: Node) -> int:
    return 2 if node.attr("direction").s == b"bidirectional" else 1


@rule("CudnnRNN CudnnRNNV2 CudnnRNNV3")
def _recurrent(node: Node, x: Tensor, h: Tensor, *_: Tensor) -> list[Shape | None]:
    width = known(int.__mul__, dims(h, 3)[2], directions(node))
    return [(*dims(x, 3)[:2], width), h.shape]
