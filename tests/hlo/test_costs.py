"""The cost and the origin of instructions, against JAX's analysis and counts by hand."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xfleet.hlo._flops import _real_taps
from xfleet.hlo._instructions import describe_instructions
from xfleet.protos.hlo_pb2 import HloProto, Window

F32, BF16, S8, TUPLE = 11, 16, 2, 13


def conv(strides, padding, **options):
    def function(x, w):
        from jax import lax

        return lax.conv_general_dilated(x, w, strides, padding, **options)

    return function


def conv_gradients(x, w):
    import jax

    return jax.grad(lambda x, w: (conv((2, 2), "SAME")(x, w) ** 2).sum(), (0, 1))(x, w)


PROGRAMS = {
    "dot": (lambda a, b: a @ b, (64, 300), (300, 20)),
    "batched dot": (lambda a, b: a @ b, (5, 64, 300), (5, 300, 20)),
    "padded": (conv((1, 1), "SAME"), (2, 30, 9, 9), (8, 30, 5, 5)),
    "strided": (conv((2, 3), "VALID"), (2, 30, 17, 17), (8, 30, 3, 3)),
    "dilated": (conv((1, 1), "SAME", rhs_dilation=(2, 3)), (2, 30, 11, 11), (8, 30, 3, 3)),
    "transposed": (conv((1, 1), [(2, 2)] * 2, lhs_dilation=(2, 2)), (2, 30, 7, 7), (8, 30, 3, 3)),
    "grouped": (conv((1, 1), "SAME", feature_group_count=2), (2, 60, 9, 9), (8, 30, 3, 3)),
    "backward": (conv_gradients, (2, 30, 16, 16), (8, 30, 3, 3)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_flops_and_bytes_equal_those_of_jax(name):
    import jax

    function, *shapes = PROGRAMS[name]
    compiled = jax.jit(function).lower(*(jax.ShapeDtypeStruct(s, "f4") for s in shapes)).compile()
    proto = HloProto()
    proto.hlo_module.ParseFromString(
        compiled.runtime_executable().hlo_modules()[0].as_serialized_hlo_module_proto()
    )
    module = proto.hlo_module
    (entry,) = (each for each in module.computations if each.id == module.entry_computation_id)
    free = ("parameter", "constant", "bitcast", "tuple")
    described = describe_instructions(proto.SerializeToString())
    ops = [described[op.name] for op in entry.instructions if op.opcode not in free]

    theirs = compiled.cost_analysis()
    assert sum(op.flops for op in ops) == pytest.approx(theirs["flops"], rel=0.001)
    assert sum(op.bytes_accessed for op in ops) == pytest.approx(theirs["bytes accessed"], rel=0.02)
    assert any((op.origin.source or "").startswith(__file__) for op in ops)


@given(*[st.integers(1, 4)] * 4, st.integers(-2, 5), st.integers(1, 9), st.integers(0, 12))
def test_only_taps_on_real_inputs_count(size, stride, dilation, holes, padding, inputs, outputs):
    window = Window.Dimension(
        size=size, stride=stride, window_dilation=dilation, base_dilation=holes, padding_low=padding
    )
    places = [o * stride - padding + k * dilation for o in range(outputs) for k in range(size)]
    assert _real_taps(window, inputs, outputs) == sum(
        at % holes == 0 and 0 <= at // holes < inputs for at in places
    )


def array(*dimensions, element_type=BF16):
    return {"element_type": element_type, "dimensions": dimensions}


def described(*instructions, fused=()):
    """Each instruction's id is its place, from 1. `fused` is the computation with id 2."""

    def computation(key, ops):
        numbered = [
            {"id": n, "name": f"{'op' if key == 1 else 'inner'}{n}"} | op
            for n, op in enumerate(ops, start=1)
        ]
        return {"id": key, "instructions": numbered, "root_id": len(ops)}

    module = {"computations": [computation(1, instructions), computation(2, fused)]}
    return describe_instructions(HloProto(hlo_module=module).SerializeToString())


def library_call(target, first, second, result, **fields):
    scratch = array(999, element_type=S8)
    return described(
        {"opcode": "parameter", "shape": first},
        {"opcode": "parameter", "shape": second},
        {
            "opcode": "custom-call",
            "custom_call_target": target,
            "operand_ids": [1, 2],
            "shape": {"element_type": TUPLE, "tuple_shapes": [result, scratch]},
            **fields,
        },
    )["op3"]


@pytest.mark.parametrize("target", [b"__cublas$gemm", b"__cublas$lt$matmul$f8"])
def test_a_product_in_a_library(target):
    numbers = {"dot_dimension_numbers": {"lhs_contracting_dimensions": ["0"]}}
    config = json.dumps({"gemm_backend_config": numbers}).encode()
    op = library_call(target, array(7, 3), array(7, 5), array(3, 5), backend_config=config)
    assert (op.flops, op.bytes_accessed) == (2 * 3 * 5 * 7, 2 * (21 + 35 + 15))


IMAGE, FILTER, RESULT = array(2, 3, 10), array(5, 3, 4), array(2, 5, 7)


@pytest.mark.parametrize(
    ("target", "shapes"),
    [
        (b"__cudnn$convForward", (IMAGE, FILTER, RESULT)),
        (b"__cudnn$convBackwardInput", (RESULT, FILTER, IMAGE)),
        (b"__cudnn$convBackwardFilter", (IMAGE, RESULT, FILTER)),
    ],
)
def test_each_pass_of_a_convolution_has_the_same_work(target, shapes):
    axes = {
        "kernel_input_feature": 1,
        "output_feature": 1,
        "input_spatial": [2],
        "output_spatial": [2],
    }
    window = {"dimensions": [{"size": 4}]}
    op = library_call(target, *shapes, convolution_dimensions=axes, window=window)
    assert op.flops == 2 * 2 * 3 * 5 * 7 * 4


@pytest.mark.parametrize("config", [b"", b"[]", b"{}", b'{"dot_dimension_numbers": 3}'])
@pytest.mark.parametrize("target", [b"__cudnn$fmhaSoftmax", b"__cublas$gemm", b"__cudnn$conv"])
def test_an_unknown_cost_is_not_zero(target, config):
    assert library_call(target, array(), array(), array(), backend_config=config).flops is None


def test_a_fusion_pays_for_the_slice_that_it_reads_and_has_the_source_of_what_is_in_it():
    inside = [
        {"opcode": "parameter", "shape": array(1000, 8)},
        {"opcode": "slice", "shape": array(1, 8), "operand_ids": [1]},
        {
            "opcode": "negate",
            "shape": array(1, 8),
            "operand_ids": [2],
            "metadata": {"op_name": b"f/neg", "source_file": b"a.py", "source_line": 3},
        },
    ]
    ops = described(
        {"opcode": "parameter", "shape": array(1000, 8)},
        {"name": "copy-start", "opcode": "copy-start", "operand_ids": [1]},
        {"name": "copy-done", "opcode": "copy-done", "operand_ids": [2]},
        {"opcode": "fusion", "operand_ids": [3], "called_computation_ids": [2]},
        {"name": "copy.1", "opcode": "copy", "operand_ids": [4]},
        fused=inside,
    )
    assert ops["op4"][:3] == (("f/neg", "a.py:3", None), 8, 32)
    for copy in ("copy-start", "copy-done", "copy.1"):
        assert ops[copy].origin == ("f/neg", "a.py:3", "op4")
