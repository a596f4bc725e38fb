"""Nodes made at random, from parts that often fit. TensorFlow says which of them do."""

import functools
import random
import re

import numpy as np

from tests.support.tensorflow import tensorflow
from xfleet.graph import Tensor

_ON_IMAGES = re.compile("Conv|Pool|Resize|BatchNorm|LRN|SpaceTo|ToSpace")
_SCALARS = re.compile(r"(min|max)_\w+|flow_in|alg|index|serialized")
_BY_CHANNEL = re.compile(r"scale|offset|mean|variance|reserve_space_\d|bias")
_ON_MATRICES = re.compile("^(Matrix(?!Band)|LogMatrix|Cholesky|Lu|Qr|Svd|SelfAdjointEig|Eig)")
# The inputs of the fused recurrent ops: 5 steps, a batch of 2, 3 features and 4 units.
_RECURRENT = {"seq_len_max": (), "w": (7, 16), "b": (16,), "w_ru": (7, 8), "w_c": (7, 4)}
_RECURRENT |= {"b_ru": (8,), "cs_prev": (2, 4), "h_prev": (2, 4), "sequence_lengths": (2,)}
_RECURRENT |= {"input_h": (2, 2, 4), "input_c": (2, 2, 4), "params": (99,), "input": (5, 2, 3)}
_RECURRENT |= dict.fromkeys(["wci", "wcf", "wco", "b_c"], (4,))
_EQUATIONS = [b"ab,bc->ac", b"...b,...b->...", b"a...b,cb->c...a", b"ab,ab->b"]


class Guesses:
    def __init__(self, op):
        from tensorflow.python.framework import op_def_registry

        self.tf, self.chance, self.op = tensorflow(), random.Random(op), op
        self.pick = self.chance.choice
        self.signature, self.graph = op_def_registry.get(op), self.tf.Graph()
        self.tensor = functools.cache(self._tensor)

    def node(self):
        """An operation, and what is known of its inputs. None if TensorFlow refuses it."""
        self.rank = 4 + ("3D" in self.op) if _ON_IMAGES.search(self.op) else self.pick(range(5))
        self.rank = self.pick([2, 3]) if _ON_MATRICES.search(self.op) else self.rank
        self.base = tuple(self.pick([1, 2, 4, 4, 6, 12]) for _ in range(self.rank))
        self.attrs = {attr.name: self._attr(attr) for attr in self.signature.attr}
        inputs = [self._input(arg, t) for arg in self.signature.input_arg for t in self._types(arg)]
        if self.op == "GatherV2" and self.attrs["batch_dims"].i > min(
            len(inputs[1][1].shape), self.rank - 1
        ):
            return None  # TensorFlow would abort.
        attrs = {name: value for name, value in self.attrs.items() if value is not None}
        try:
            made = self.graph.create_op(self.op, [tensor for tensor, _ in inputs], attrs=attrs)
            _ = [output.shape for output in made.outputs]
        except ValueError:
            return None
        return made, [known for _, known in inputs]

    def _types(self, arg):
        if arg.type_list_attr:
            return self.attrs[arg.type_list_attr].list.type
        dtype = self.attrs[arg.type_attr].type if arg.type_attr else arg.type
        return [dtype] * (self.attrs[arg.number_attr].i if arg.number_attr else 1)

    def _input(self, arg, dtype):
        if (shape := self._shape_called(arg.name)) is not None:
            return self.tensor(dtype, shape, None, arg.is_ref)
        if self.tf.as_dtype(dtype) in (self.tf.int32, self.tf.int64):
            return self.tensor(dtype, None, self._integers(arg.name), arg.is_ref)
        return self.tensor(dtype, self._shape(), None, arg.is_ref)

    def _shape_called(self, name):
        """For the inputs that chance would seldom get right."""
        if re.search("LSTM|GRU|RNN", self.op):
            steps = () if "Cell" in self.op else (5,)
            return _RECURRENT.get(name, (*steps, 2, 3 if name == "x" else 4))
        if _ON_MATRICES.search(self.op):
            side, is_free = self.base[-1], self.op in ("Qr", "Svd") or name == "rhs"
            columns = self.pick([1, 3, 20]) if is_free else side
            return () if name == "l2_regularizer" else (*self.base[:-2], side, columns)
        layout = self.attrs.get("data_format")
        is_first = layout and layout.s.startswith((b"NC", b"CHANNELS_FIRST"))
        depth = self.base[1:2] if is_first else self.base[-1:]
        if _SCALARS.fullmatch(name):
            return ()
        if _BY_CHANNEL.fullmatch(name):
            return depth
        if name == "filter":
            return (*(self.pick([1, 2, 3]) for _ in self.base[2:]), *depth, self.pick([1, 5]))
        if _ON_IMAGES.search(self.op) and name in ("input", "x", "y_backprop", "image", "images"):
            return self.base
        fixed = {"handle": (2,), "key": (1,), "counter": (2,), "boxes": (3, 4), "box_ind": (3,)}
        return (fixed | {"a_indices": (3, 2), "a_values": (3,)}).get(name)

    def _shape(self):
        base = self.base
        other = tuple(self.pick([1, 2, 3, *base]) for _ in base)
        parts = [(), base[:1], base[-1:], base[:2], base[1:], other[:2], other[:3]]
        return self.pick([base, base, base, other, other, *parts])

    def _integers(self, name):
        rank, pick, chance = self.rank, self.pick, self.chance
        size = 2 if _ON_IMAGES.search(self.op) else pick([rank, rank, 1, 2])
        axis = chance.randint(-rank, max(rank - 1, 0))
        small = tuple(pick([1, 2]) for _ in range(size))
        if name in ("paddings", "crops"):
            return tuple((pick([0, 0, 2]), pick([0, 0, 1, 2])) for _ in range(size))
        if name in ("block_shape", "crop_size", "a_shape") or "Resize" in self.op:
            return small
        if name == "fft_length":
            return tuple(pick([1, 4, 7]) for _ in range(int(self.op[-2]) if "D" in self.op else 1))
        if name == "input_sizes":
            return pick([self.base, self.base[1:3]])
        if name == "size_splits":
            return (*[1] * (self.attrs["num_split"].i - 1), pick([-1, 1]))
        if self.op in ("GatherV2", "SplitV") and name in ("axis", "split_dim"):
            return pick([-1, rank - 1, rank // 2]) if self.op == "SplitV" else max(rank - 1, 0)
        return pick(
            [
                axis,
                chance.randint(1, 3),
                tuple(chance.sample(range(-rank, rank), chance.randint(0, min(rank, 2)))),
                self._shape(),
                (-1, *self.base[2:]),
                tuple(chance.sample(range(rank), rank)),
                tuple(chance.randint(-1, 2) for _ in range(size)),
                small,
            ]
        )

    def _tensor(self, dtype, shape, value, is_ref):
        ops, kind = self.tf.raw_ops, self.tf.as_dtype(dtype)
        with self.graph.as_default():
            if value is not None:
                array = np.array(value, kind.as_numpy_dtype)
                return self.tf.constant(array), Tensor(dtype, array.shape, array)
            if kind == self.tf.resource and not self.op.startswith("TensorArray"):
                handle = ops.VarHandleOp(dtype=self.tf.float32, shape=shape)
                return handle, Tensor(dtype, (), None, shape)
            make = ops.VariableV2 if is_ref else ops.Placeholder
            return make(dtype=kind, shape=shape), Tensor(dtype, shape)

    def _attr(self, attr):
        tf, pick = self.tf, self.pick
        value, allowed = tf.compat.v1.AttrValue, attr.allowed_values.list
        match attr.type:
            case "type":
                liked = [pick([tf.int8, tf.int64])] if attr.name == "type" else []
                numbers = [each.as_datatype_enum for each in [*liked, tf.float32, tf.int32]]
                fitting = [each for each in numbers if each in (allowed.type or numbers)]
                return value(type=[*fitting, *allowed.type][0])
            case "bool":
                return value(b=pick([False, True]))
            case "int" if attr.name.endswith("mask"):
                return value(i=pick([0, 0, 0, 0, 1, 2, 3, 4]))
            case "int" if self.op == "Conv" or attr.name == "num_proj":
                return value(i=int(self.op == "Conv"))
            case "int":
                least = attr.minimum if attr.has_minimum else -(attr.name == "axis")
                return value(i=max(pick([-1, 0, 0, 1, 2]), least))
            case "shape":
                return value(shape=tf.TensorShape(self._shape()).as_proto())
            case "string" if attr.name == "equation":
                return value(s=pick(_EQUATIONS))
            case "string":
                texts = allowed.s or ([b"NHWC", b"NCHW"] if attr.name == "data_format" else [b""])
                return value(s=pick([text for text in texts if b"VECT" not in text]))
            case "list(int)":
                return value(list={"i": self._list(attr.name)})
        return value(list={}) if attr.type.startswith("list") else None

    def _list(self, name):
        pick = self.pick
        if name == "explicit_paddings":
            return pick([[], [], [0, 0, 1, 2, 0, 1, 0, 0], [0, 0, 0, 0, 2, 1, 1, 0]])
        if name == "squeeze_dims":
            return [pick([0, 1, -1])] * pick([0, 1])
        ends = [1, 1, 2] if "Pool" in self.op else [1]
        middle = [pick([1, 1, 2, 3]) for _ in range(self.rank - 2)]
        return pick([[1, *middle, pick(ends)], [1, pick(ends), *middle]])
