"""The call of a PyTorch op that each of a host's events is, or is a part of."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from xfleet.measures._intervals import Rows
from xfleet.measures.calls._arguments import Arguments
from xfleet.measures.calls._formulas import (
    MATRIX_FAMILIES,
    OLD_CONVOLUTION_BACKWARD,
    Cost,
    Family,
    convolved,
    cost_of,
    formula_of,
)
from xfleet.measures.calls._places import Nesting, Place, Places
from xfleet.measures.runtimes import _names as names
from xfleet.measures.runtimes._marks import UNKNOWN, Mark, serving_mark
from xfleet.xspace import Mask, Plane, Times, distinct_rows

_FAMILIES = [None, *Family]
_NESTING_FAMILIES = [MATRIX_FAMILIES, *({f} for f in Family if f not in MATRIX_FAMILIES)]


class Call(NamedTuple):
    """An op with one shape at one place."""

    name: str | None = None
    """None for a launch that is in no op."""
    family: Family | None = None
    shapes: str | None = None
    cost: Cost = Cost()
    """Of one execution."""
    place: Place = Place()
    is_unfused_attention: bool = False
    is_bare_launch: bool = False
    """Whether the trace shows its launch, in no op."""


class Calls(NamedTuple):
    """Those of some events."""

    distinct: list[Call]
    which: Rows
    execution: Times
    """The same for the events of one execution of an op."""

    def of_each(self) -> list[Call]:
        return [self.distinct[at] for at in self.which.tolist()]


class HostCalls:
    def __init__(self, plane: Plane) -> None:
        self.plane, self.nesting = plane, Nesting(plane)
        self.op = self.nesting.at_or_around(self.nesting.is_op)
        """For each event, the innermost op."""
        formulas = [formula_of(kind.name) for kind in plane.kinds]
        families = np.array([_FAMILIES.index(family) for family, _ in formulas], np.int8)
        self._family = families[plane.kind] * self.nesting.is_op
        self._has_formula = np.array([bool(each) for _, each in formulas], bool)[plane.kind]

    @cached_property
    def places(self) -> Places:
        return Places(self.nesting)

    def calls_at(self, rows: Rows, *, are_launches: bool) -> Calls:
        """For launches, or for ops that compute on the host itself."""
        op = self.op[rows].astype(np.intp)
        ops, of_row = np.unique(op[op >= 0], return_inverse=True)
        costed, cost_of_op = self._costed(ops, are_launches)
        cost = np.full(len(rows), -1)
        cost[op >= 0] = cost_of_op[of_row]
        # An op that we do not know may hold modules, so each of its launches has its own place.
        places, place = self.places.of(np.where((op >= 0) & (self._family[op] > 0), op, rows))
        first, which = distinct_rows(cost, place)
        numbers: dict[Call, int] = {}
        pairs = zip(cost[first].tolist(), place[first].tolist(), strict=True)
        costed.append(Call(is_bare_launch=True))
        calls = (costed[at]._replace(place=places[where]) for at, where in pairs)
        number = np.array([numbers.setdefault(call, len(numbers)) for call in calls], np.intp)
        return Calls(
            _with_unfused_attention(list(numbers)), number[which], np.where(op >= 0, op, rows)
        )

    def marks_at(self, rows: Rows) -> tuple[list[Mark], Rows]:
        """The serving steps that some events are in. Of nested marks, the outer one says most."""
        is_mark = self.nesting.named(serving_mark)
        outer = self.nesting.around(is_mark & (self.nesting.around(is_mark) < 0))[rows]
        spans, which = np.unique(outer, return_inverse=True)
        marks = (span >= 0 and serving_mark(self.nesting.name_of(span)) for span in spans.tolist())
        return [mark or Mark("", UNKNOWN) for mark in marks], which

    def _of_families(self, families: Iterable[Family]) -> Mask:
        return np.isin(self._family, [_FAMILIES.index(family) for family in families])

    def _wrappers(self) -> Mask:
        """Ops whose work is that of a like op inside them. The inner one has the true shapes."""
        is_wrapper = np.zeros(len(self.plane) + 1, bool)
        for is_alike in map(self._of_families, _NESTING_FAMILIES):
            if is_alike.any():
                is_wrapper[self.nesting.around(is_alike)[is_alike]] = True
        return is_wrapper[:-1]

    def _costed(self, ops: Rows, are_launches: bool) -> tuple[list[Call], Rows]:
        """The distinct calls of some ops, with no place yet, and which each is."""
        is_wrapper, is_convolution = self._wrappers(), self._of_families({Family.CONVOLUTION})
        # A convolution's back ends share the cost of the op around them.
        is_part = is_convolution & ~self._has_formula & ~is_wrapper
        outer = self.nesting.around(is_convolution & self._has_formula)
        is_part &= outer >= 0
        whole = np.where(is_part[ops], outer[ops], ops)
        parts = np.bincount(outer[is_part], minlength=len(outer))[whole].clip(1)

        if not are_launches:  # A product saves its inputs first, so it is stopped before any work.
            stopped = self.places.cut_short
            is_wrapper[stopped] |= self._of_families({Family.MATMUL, Family.CONVOLUTION})[stopped]

        own, stated = _Recorded(self.plane, ops), _Recorded(self.plane, whole)
        # The values of other ops change from step to step, as a learning rate does.
        values = np.where(self._of_families(MATRIX_FAMILIES)[ops], stated.codes[3], -1)
        kinds = self.plane.kind[ops], self.plane.kind[whole]
        columns = *kinds, *own.codes[:2], *stated.codes[:3], values, parts, is_wrapper[ops]
        first, which = distinct_rows(*columns)
        outputs, calls = self._outputs_of_old_convolutions(), []
        for at in first.tolist():
            name, costed_op = (self.nesting.name_of(rows[at]) for rows in (ops, whole))
            args = stated.arguments(at)
            cost = cost_of(costed_op, args)
            if cost.flops is None and costed_op == "aten::convolution":
                cost = outputs.get(tuple(each.shape for each in args.tensors[:2]), cost)
            if is_wrapper[ops[at]]:  # If it has kernels besides, no formula is about those.
                cost = Cost(dtype=cost.dtype) if are_launches else Cost(0, 0, cost.dtype)
            elif cost.flops and parts[at] > 1 and costed_op != OLD_CONVOLUTION_BACKWARD:
                share = int(parts[at])
                cost = Cost(cost.flops // share, (cost.bytes_accessed or 0) // share, cost.dtype)
            shapes = (args if whole[at] == ops[at] else own.arguments(at)).shapes
            calls.append(Call(name, _FAMILIES[self._family[ops[at]]], shapes, cost))
        return calls, which

    def _outputs_of_old_convolutions(self) -> dict[tuple[tuple[int, ...], ...], Cost]:
        """Strides were not recorded, but a backward op has the shape of the output."""
        rows = np.flatnonzero(self.nesting.named(OLD_CONVOLUTION_BACKWARD.__eq__))
        recorded, costs = _Recorded(self.plane, rows), defaultdict(set)
        for at in distinct_rows(*recorded.codes[:2])[0].tolist():
            if len(tensors := recorded.arguments(at).tensors) >= 3:
                image, gradient, weight = tensors[:3]
                costs[image.shape, weight.shape].add(convolved(image, weight, gradient.elements))
        return {shapes: found.pop() for shapes, found in costs.items() if len(found) == 1}


class _Recorded:
    """The arguments of some ops, which are parsed only for the few that differ."""

    def __init__(self, plane: Plane, ops: Rows) -> None:
        stats = names.INPUT_SHAPES, names.INPUT_TYPES, names.INPUT_STRIDES, names.INPUT_VALUES
        self._texts, self.codes = zip(*(plane.texts(stat, ops) for stat in stats), strict=True)

    def arguments(self, at: int) -> Arguments:
        return Arguments(*(t[c[at]] for t, c in zip(self._texts, self.codes, strict=True)))


def _with_unfused_attention(calls: list[Call]) -> list[Call]:
    """Marks all that touch scores: what a product makes, a softmax scales and a product takes.

    The products are in one module, and the rest in that or in one just inside it.
    """
    made, scaled, taken, touched = set(), set(), set(), []
    for call in calls:
        scope = call.place.scope or ""
        shapes = [shape for shape in msgspec.json.decode(call.shapes or "[]") if len(shape) >= 3]
        if call.family == Family.MATMUL and len(shapes) >= 2:
            left, right = shapes[1:3] if call.name == "aten::baddbmm" and shapes[2:] else shapes[:2]
            shapes.append([*left[:-1], right[-1]])
            made.add((scope, _size_of(shapes[-1])))
            taken.add((scope, _size_of(left)))
        scopes = scope, scope.rpartition("/")[0]
        touched.append({(each, _size_of(shape)) for each in scopes for shape in shapes})
        # Scores have an axis for the heads, or else are square.
        if call.family == Family.SOFTMAX and any(s[3:] or s[1] == s[2] for s in shapes):
            scaled |= touched[-1]
    scores = made & scaled & taken
    return [
        call._replace(is_unfused_attention=bool(own & scores) and call.family != Family.ATTENTION)
        for call, own in zip(calls, touched, strict=True)
    ]


def _size_of(matrices: list[int]) -> tuple[int, ...]:
    """The same however they are stacked or transposed."""
    return math.prod(matrices), *sorted(matrices[-2:])
