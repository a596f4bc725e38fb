"""The rarer ops and odd shapes, against TensorFlow's live estimator."""

import pytest

from tests.support.graphs import FLOAT, graph, node, placeholder
from tests.support.tensorflow import counts_by_tensorflow, meta_graph, tensorflow
from xfleet.cost import EstimateOptions, estimate_model
from xfleet.graph import read_model


def counts(meta, cost_model="tensorflow"):
    model = read_model(meta.SerializeToString())
    nodes = estimate_model(model, EstimateOptions(cost_model=cost_model)).nodes
    return {each.name: (each.operations, each.bytes) for each in nodes}


def x(*shape, dtype="float32"):
    return tensorflow().compat.v1.placeholder(dtype, shape)


def rarer_ops(ops):
    image, at = x(2, 8, 6, 4), x(3, 2, dtype="int32")
    a, b = x(5, 5, dtype="quint8"), x(5, dtype="quint8")
    ranges = {"min_x": 0, "max_x": 1, "min_y": 0, "max_y": 1}
    for name in ("Add", "Div", "Max", "Min", "Mul", "Sub", "Update"):
        variable = ops.VariableV2(shape=[9, 4], dtype="float32")
        getattr(ops, f"Scatter{name}")(ref=variable, indices=at, updates=x(3, 2, 4))
    for centres in (False, True):
        ops.ResizeBilinear(images=image, size=[7, 11], half_pixel_centers=centres)
    for method, boxes in (("bilinear", 5), ("nearest", 5), ("bilinear", None)):
        given = {"boxes": x(boxes, 4), "box_ind": x(boxes, dtype="int32")}
        ops.CropAndResize(image=image, **given, crop_size=[7, 3], method=method)
    ops.Conv2D(input=image, filter=x(3, 3, 1, 8), strides=[1] * 4, padding="SAME")
    ops.SparseMatMul(a=x(3, 5), b=x(5, 7))
    ops.QuantizedMatMul(a=a, b=a, min_a=0, max_a=1, min_b=0, max_b=1)
    ops.QuantizedAdd(x=a, y=b, **ranges)
    ops.QuantizedMul(x=a, y=b, **ranges)
    ops.QuantizeAndDequantizeV4(input=image, input_min=0, input_max=1)
    sparse = {"a_indices": x(6, 2, dtype="int64"), "a_values": x(6), "a_shape": [4, 9]}
    ops.SparseTensorDenseMatMul(**sparse, b=x(7, 9), adjoint_b=True)
    ops.Sum(input=x(5, None, 1), axis=[1, 2])
    ops.DepthToSpace(input=ops.SpaceToDepth(input=image, block_size=2), block_size=2)
    blocks = ops.SpaceToBatchND(input=image, block_shape=[2, 2], paddings=[[1, 1], [0, 2]])
    ops.BatchToSpaceND(input=blocks, block_shape=[2, 2], crops=[[0, 1], [2, 0]])


def test_the_rarer_ops():
    tf = tensorflow()
    with tf.Graph().as_default() as built:
        rarer_ops(tf.raw_ops)
    meta = meta_graph(built.as_graph_def())
    assert counts(meta) == counts_by_tensorflow(meta)


@pytest.mark.parametrize(
    ("layouts", "image", "kernel", "side"),
    [
        (b"NHWC HWIO", (2, 9, 9, 4), (3, 3, 4, 8), ()),
        (b"NCHW OIHW", (2, 4, 9, 7), (8, 4, 3, 2), (2, 8, 7, 6)),
        (b"NCHW_VECT_C OIHW_VECT_I", (2, 2, 9, 7, 4), (8, 2, 3, 2, 4), (0,)),
    ],
)
def test_the_fused_convolution_of_tensorflow_1(layouts, image, kernel, side):
    op, names = "FusedConv2DBiasActivation", "abcdef"
    sizes = [image, kernel, (8,), side, (), ()]
    inputs = [placeholder(name, *each) for name, each in zip(names, sizes, strict=True)]
    for each in inputs:
        del each.attr["T"]
    data, weights = ({"s": layout} for layout in layouts.split())
    window = {"padding": {"s": b"VALID"}, "strides": {"list": {"i": [1] * 4}}}
    fused = node("y", op, *names, data_format=data, filter_format=weights, **window)
    graph_def = tensorflow().compat.v1.GraphDef.FromString(graph(*inputs, fused))
    # The op is no longer registered, but its formula also takes a function of that name.
    *arguments, result = ({"name": name, **FLOAT} for name in f"{names}y")
    signature = {"name": op, "input_arg": arguments, "output_arg": [result]}
    graph_def.library.function.add(signature=signature, ret={"y": "a"})
    meta = meta_graph(graph_def)
    assert counts(meta)["y"] == counts_by_tensorflow(meta)["y"]


def test_the_full_model_counts_groups_and_dilation():
    tf = tensorflow()
    with tf.Graph().as_default() as built:
        tf.nn.conv2d(x(2, 9, 9, 4), x(3, 3, 1, 8), 1, "VALID", dilations=2, name="y")
    assert counts(built.as_graph_def(), "full")["y"][0] == 2 * (2 * 5 * 5 * 8) * (3 * 3)


def floats(*names, shape):
    return {name: x(*shape) for name in names}


def lstm(ops, op, *steps, **more):
    """A batch of 2, 3 features and 4 units."""
    state, peepholes = (
        floats("cs_prev", "h_prev", shape=[2, 4]),
        floats("wci", "wcf", "wco", shape=[4]),
    )
    return getattr(ops, op)(x=x(*steps, 2, 3), w=x(7, 16), b=x(16), **state, **peepholes, **more)


CUBE = {"ksize": [1, 2, 2, 2, 1], "strides": [1, 2, 2, 2, 1], "padding": "VALID"}
LSTM_UNIT, GRU_UNIT = 3 * 40 + 2 * 36 + 8, 2 * 40 + 36 + 8
TEXTBOOK = {
    "Conv in 3D": (
        lambda ops: ops.Conv(
            input=x(2, 9, 3, 3, 4), filter=x(3, 3, 3, 4, 5), strides=[1] * 5, padding="VALID"
        ),
        2 * (2 * 7 * 5) * (27 * 4),
    ),
    "Conv in 2D, with two batch dimensions": (
        lambda ops: ops.Conv(
            input=x(3, 2, 8, 8, 4),
            filter=x(3, 3, 4, 5),
            strides=[1, 2, 2, 1],
            padding="SAME",
            batch_dims=2,
        ),
        2 * (6 * 4 * 4 * 5) * (9 * 4),
    ),
    "MaxPool3D": (lambda ops: ops.MaxPool3D(input=x(1, 4, 4, 4, 3), **CUBE), 24 * 7),
    "AvgPool3DGrad": (
        lambda ops: ops.AvgPool3DGrad(
            orig_input_shape=[1, 4, 4, 4, 3], grad=x(1, 2, 2, 2, 3), **CUBE
        ),
        24 * 8 + 192,
    ),
    "FFT2D": (lambda ops: ops.FFT2D(input=x(3, 4, 8, dtype="complex64")), 3 * 5 * 32 * 5),
    "RFFT": (lambda ops: ops.RFFT(input=x(3, 10), fft_length=[16]), 3 * 2.5 * 16 * 4),
    "IRFFT": (lambda ops: ops.IRFFT(input=x(9, dtype="complex64"), fft_length=[16]), 2.5 * 16 * 4),
    "Cholesky": (lambda ops: ops.Cholesky(input=x(2, 6, 6)), 2 * 72),
    "complex inverse": (lambda ops: ops.MatrixInverse(input=x(6, 6, dtype="complex64")), 8 * 216),
    "MatrixSolve": (lambda ops: ops.MatrixSolve(matrix=x(6, 6), rhs=x(6, 5)), 144 + 2 * 36 * 5),
    "a solve that broadcasts": (
        lambda ops: ops.MatrixTriangularSolve(matrix=x(8, 1, 6, 6), rhs=x(1, 4, 6, 5)),
        32 * 36 * 5,
    ),
    "Qr": (lambda ops: ops.Qr(input=x(10, 3)), 4 * 10 * 9 - 36),
    "Svd": (lambda ops: ops.Svd(input=x(3, 10)), 6 * 10 * 9 + 20 * 27),
    "LSTMBlockCell": (lambda ops: lstm(ops, "LSTMBlockCell"), 2 * 2 * 7 * 16 + 8 * LSTM_UNIT),
    "BlockLSTM that stops early": (
        lambda ops: lstm(ops, "BlockLSTMV2", 9, seq_len_max=5),
        5 * (2 * 2 * 7 * 16 + 8 * LSTM_UNIT),
    ),
    "GRUBlockCell": (
        lambda ops: ops.GRUBlockCell(
            x=x(2, 3), h_prev=x(2, 4), w_ru=x(7, 8), w_c=x(7, 4), b_ru=x(8), b_c=x(4)
        ),
        2 * 2 * 7 * 12 + 8 * GRU_UNIT,
    ),
    "CudnnRNN of two layers, both ways": (
        lambda ops: ops.CudnnRNN(
            input=x(5, 2, 3),
            **floats("input_h", "input_c", shape=[4, 2, 4]),
            params=x(None),
            direction="bidirectional",
        ),
        2 * 10 * (2 * (3 + 4) * 16 + 2 * (8 + 4) * 16 + 2 * 4 * LSTM_UNIT),
    ),
}


@pytest.mark.parametrize("name", TEXTBOOK)
def test_the_full_model_has_the_textbook_counts(name):
    tf, (build, operations) = tensorflow(), TEXTBOOK[name]
    with tf.Graph().as_default() as built:
        first, *_ = tf.nest.flatten(build(tf.raw_ops))
    assert counts(built.as_graph_def(), "full")[first.op.name][0] == operations
