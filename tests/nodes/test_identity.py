import struct

import pytest

from xfleet.nodes import node_hash
from xfleet.protos.node_pb2 import NodeDef
from xfleet.protos.tensor_pb2 import DT_COMPLEX64, DT_FLOAT, DT_HALF, DT_INT32, DT_STRING


def tensor(dims, dtype=DT_INT32, **values):
    return {"dtype": dtype, "tensor_shape": {"dim": [{"size": d} for d in dims]}, **values}


def constant(*args, **values):
    return {"tensor": tensor(*args, **values)}


def func(name, **attrs):
    return {"func": {"name": name, "attr": attrs}}


def hash_of(value=None, **fields):
    return node_hash(NodeDef(op="Op", attr={"a": value or {}}, **fields).SerializeToString())


LISTED = tensor([3], int_val=[1, 2, 2])
PACKED = tensor([3], tensor_content=struct.pack("<3i", 1, 2, 2))
NAN = float("nan")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"tensor": LISTED}, {"tensor": PACKED}),
        ({"tensor": LISTED}, constant([3], int_val=[1, 2])),
        (constant([2**40]), constant([2**40], int_val=[0, 0])),
        (
            constant([2], DT_STRING, string_val=[b"x"]),
            constant([2], DT_STRING, string_val=[b"x"] * 2),
        ),
        (constant([1], DT_HALF, half_val=[0x3C00]), constant([1], DT_HALF, tensor_content=b"\0<")),
        (
            constant([2], DT_COMPLEX64, scomplex_val=[1, 2]),
            constant([2], DT_COMPLEX64, tensor_content=struct.pack("<4f", 1, 2, 1, 2)),
        ),
        (func("f", x={"i": 1}, y={"tensor": LISTED}), func("f", y={"tensor": PACKED}, x={"i": 1})),
        ({"f": NAN}, {"f": NAN}),
        (constant([2], DT_FLOAT, float_val=[NAN]), constant([2], DT_FLOAT, float_val=[NAN, NAN])),
    ],
)
def test_equal(one, other):
    assert hash_of(one) == hash_of(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"list": {"tensor": [LISTED]}}, {"list": {"tensor": [PACKED]}}),
        ({"tensor": LISTED}, constant([3, 1], int_val=[1, 2, 2])),
        ({"tensor": LISTED}, constant([3], int_val=[1, 1, 2])),
        (func("f"), func("g")),
        ({"f": 0.0}, {"f": -0.0}),
        (constant([1], DT_FLOAT, float_val=[0.0]), constant([1], DT_FLOAT, float_val=[-0.0])),
        ({}, {"list": {}}),
    ],
)
def test_different(one, other):
    assert hash_of(one) != hash_of(other)


def test_data_inputs_are_ordered_and_control_inputs_are_not():
    assert hash_of(input=["a", "^x", "^y"]) == hash_of(input=["a", "^y", "^x"])
    assert hash_of(input=["a", "b"]) != hash_of(input=["b", "a"])


def test_the_hash_that_folders_have_stored_never_changes():
    assert (
        hash_of(func("f", y={"tensor": LISTED}, x={"s": b"x"}))
        == "b49291b24e9018e11de2ddb7e6a282b0"
    )
