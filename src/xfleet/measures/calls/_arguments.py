"""The arguments of one call of a PyTorch op, as `record_shapes` writes them."""

import math
import re
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from xfleet.hlo import shapes_text

# C++'s names, as GCC and Clang print them.
_PLAIN_TYPES = {
    "float": "float32", "double": "float64", "c10::Half": "float16", "bool": "bool",
    "long int": "int64", "long": "int64", "long long": "int64", "int": "int32",
    "short int": "int16", "short": "int16", "signed char": "int8", "unsigned char": "uint8",
    "c10::complex<float>": "complex64", "c10::complex<double>": "complex128",
}  # fmt: skip
_NAMED_TYPE = re.compile(r"c10::(BFloat16|Float[48]_\w+)")
_LIST_OF_TENSORS = "TensorList"


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...] = ()

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        """That reading it takes. An axis that is only broadcast is read once."""
        pairs = zip(self.shape, self.strides or self.shape, strict=False)
        return math.prod(size for size, stride in pairs if stride or not size) * width_of(
            self.dtype
        )


def width_of(dtype: str) -> int:
    """In bytes. Numbers of four bits come in pairs, which a shape counts as one."""
    bits = re.search(r"\d+", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1


class Arguments:
    """By their positions in the op's schema. What was not recorded raises a LookupError."""

    def __init__(self, dims: str, types: str, strides: str = "", values: str = "") -> None:
        self._dims, self._types, self._values = map(_list_in, (dims, types, values))
        all_strides = dict(enumerate(_list_in(strides)))
        self.by_position = {
            at: Tensor(shape, dtype, _sizes(all_strides.get(at)) or ())
            for at, (sizes, name) in enumerate(zip(self._dims, self._types, strict=False))
            if (dtype := _dtype_called(str(name))) and (shape := _sizes(sizes)) is not None
        }
        self.has_types = bool(self._types) or not self._dims
        """NVTX has only the shapes, among which a scalar and a flag look alike."""
        if not self.has_types:
            shapes = enumerate(map(_sizes, self._dims))
            self.by_position = {at: Tensor(shape, "") for at, shape in shapes if shape}
        self.has_sparse = any(
            tensor.shape and all_strides.get(at) == [] for at, tensor in self.by_position.items()
        )
        """A sparse tensor has a shape, but no strides."""
        self.tensors = list(self.by_position.values())

    def __getitem__(self, position: int) -> Tensor:
        return self.by_position[position]

    def flag(self, position: int) -> bool:
        return self.numbers(position) != [0]

    def numbers(self, position: int) -> list[int]:
        """An argument such as `[2, 2]`, `3` or `True`."""
        text = str(self._values[position]).replace("True", "1").replace("False", "0")
        if not (found := re.findall(r"-?\d{1,18}", text)):
            raise LookupError(position)
        return list(map(int, found))

    def has_value(self, position: int) -> bool:
        return any(self._values[position : position + 1])

    @property
    def shapes(self) -> str | None:
        """Of its tensors, also those in lists."""
        return shapes_text([*(tensor.shape for tensor in self.tensors), *self.listed_shapes])

    @property
    def listed_shapes(self) -> list[tuple[int, ...]]:
        """Those in its lists of tensors, whose types are not recorded. A long list has none."""
        pairs = zip(self._dims, self._types, strict=False)
        lists = (dims for dims, name in pairs if name == _LIST_OF_TENSORS and type(dims) is list)
        return [shape for dims in lists for each in dims if (shape := _sizes(each)) is not None]


def _list_in(text: str) -> list[Any]:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text, type=list)
    return []


def _sizes(value: object) -> tuple[int, ...] | None:
    if type(value) is list and all(type(size) is int and size >= 0 for size in value):
        return tuple(value)
    return None


def _dtype_called(name: str) -> str | None:
    found = _NAMED_TYPE.fullmatch(name)
    return found[1].lower() if found else _PLAIN_TYPES.get(name)
