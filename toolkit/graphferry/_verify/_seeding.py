"""Seeded values for inputs, kept valid by what each input feeds and by what it is called."""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal, TypeAlias, get_args

import numpy as np

from graphferry._verify._sizes import is_mask, past_length, shapes_to_try
from graphferry.errors import InvalidModelError
from graphferry.graph import Array, Dim, ElementType, Node, Value
from graphferry.opset import OpSet

_Mode: TypeAlias = Literal["varied", "wide", "tame", "last resort"]
"""Floats are normal, small and positive, or above one; integers are varied, one or zero.

"wide" is "varied" with high upper limits, since a narrow range of frequencies or the like may select nothing.
"""
_UPPER_LIMIT = re.compile("max|high|upper", re.IGNORECASE)
_MAX_ELEMENTS = 1 << 28
# Ops whose result holds elements of their first operand.
_CARRIERS = frozenset(
    "Cast Concat Expand Flatten Gather Identity Reshape Slice Split Squeeze Tile Transpose Unsqueeze".split()
)
_LOOKUPS = frozenset({"Gather", "GatherElements", "GatherBlockQuantized", "ScatterElements"})
_WORDS = ["a", "the", "ferry", "Graph", "two words"]


def seeded_inputs(
    inputs: Mapping[Value, Sequence[Dim] | None], ops: OpSet, seed: int, pixels: Collection[str] = ()
) -> Iterator[dict[str, Array]]:
    """Sets of inputs to try in turn: every choice of shapes with varied values, then with tamer ones.

    The inputs named in `pixels` take raw images.
    """
    for value in inputs:
        if value.fact.type is None or value.fact.kind != "tensor":
            raise InvalidModelError(
                f"no values can be made for the input {value.name!r}, which is {value.fact}"
            )
    choices = (c for c in shapes_to_try(inputs, ops) if sum(map(math.prod, c.values())) <= _MAX_ELEMENTS)
    is_empty = True
    modes = [m for m in get_args(_Mode) if m != "wide" or any(_UPPER_LIMIT.search(v.name) for v in inputs)]
    for mode, again in zip(modes, itertools.tee(choices, len(modes)), strict=True):
        for shapes in again:
            seeder, is_empty = _Seeder(np.random.default_rng(seed), shapes, mode, pixels), False
            yield {v.name: np.asarray(seeder.values(v)).astype(v.type.dtype) for v in inputs}
    if is_empty:
        raise InvalidModelError("its inputs are too large to make values for; give some with --data")


class _Seeder:
    def __init__(
        self,
        random: np.random.Generator,
        shapes: Mapping[Value, tuple[int, ...]],
        mode: _Mode,
        pixels: Collection[str],
    ) -> None:
        self._random, self._shapes, self._mode, self._pixels = random, shapes, mode, pixels
        self._past = past_length(shapes)

    def values(self, value: Value) -> Array:
        shape, type = self._shapes[value], value.type
        if type is ElementType.STRING:
            return self._random.choice(_WORDS, shape)
        if value.name in self._pixels:
            return self._random.integers(0, 256, shape)
        if is_mask(value):
            return self._mask(shape)
        if type is ElementType.BOOL:
            return self._random.random(shape) < 0.5 if math.prod(shape) > 1 else np.ones(shape)
        if type.is_integer or self._index_limit(value):
            return self._integers(value)
        if self._mode == "last resort":
            return self._random.uniform(1, 2, shape)
        if math.prod(shape) <= 4:  # So few are settings: a scale, a speed.
            is_high = self._mode == "wide" and _UPPER_LIMIT.search(value.name)
            return self._random.uniform(0.5, 1, shape) * (4000 if is_high else 1)
        if self._mode == "tame":
            return self._random.uniform(0.01, 0.2, shape)
        return self._random.standard_normal(shape, np.float32)

    def _mask(self, shape: tuple[int, ...]) -> Array:
        """Ones, with the end of the last row as padding, so that a mask which is ignored shows."""
        mask = np.ones(shape)
        if self._mode == "varied" and len(shape) == 2 and shape[0] > 1 and self._past is None:
            mask[-1, shape[1] - shape[1] // 4 :] = 0
        return mask

    def _integers(self, value: Value) -> Array:
        shape, uses = self._shapes[value], list(_uses(value))
        if self._mode == "last resort":
            return np.zeros(shape)
        if len(shape) == 2 and "position" in value.name.lower() and self._past is not None:
            return np.broadcast_to(self._past + np.arange(shape[1]), shape)
        if limit := self._index_limit(value):
            return self._random.integers(0, limit, shape)
        if len(shape) < 2 and (length := self._length(value, uses)):
            return np.full(shape, length)
        if math.prod(shape) == 1 and (choices := compared_with(value)):
            return np.full(shape, choices[0])
        if self._mode == "tame":
            return np.ones(shape)
        if value.type is ElementType.UINT8:
            return self._random.integers(0, 256, shape)
        return self._random.integers(1, 1 + min(9, math.prod(shape) or 1), shape)

    def _index_limit(self, value: Value) -> int | None:
        """The length of the shortest axis that a value indexes."""
        limits: list[int] = []
        for node, position in _uses(value):
            axis, table = node.attributes.get("axis", node.attributes.get("gather_axis", 0)), None
            if node.op_type in _LOOKUPS and position == 1:
                table = node.inputs[0]
            elif node.op_type.endswith("EmbedLayerNormalization") and position < 2:
                table = node.inputs[2 + 2 * position]
            elif node.op == "OneHot" and position == 0 and node.inputs[1]:
                limits += node.inputs[1].ints() or ()
            if table and (shape := self._shapes.get(table, table.fact.shape)):
                limits += [dim for dim in shape[axis:][:1] if isinstance(dim, int)]
        return min(limits, default=None)

    def _length(self, value: Value, uses: Sequence[tuple[Node, int]]) -> int | None:
        """If a value holds the lengths of sequences, their full length."""
        for node, position in uses:
            if node.op in ("GRU", "LSTM", "RNN") and position == 4 and (x := node.inputs[0]):
                shape = self._shapes.get(x, x.fact.static_shape)
                return shape[1 if node.attributes.get("layout") else 0] if shape else 1
            if node.op_type == "GroupQueryAttention" and position in (5, 6):  # The last place, and the total.
                query, cache = node.inputs[0], node.inputs[3]
                if query and cache and query in self._shapes and cache in self._shapes:
                    is_fixed, past = isinstance(cache.shape[2], int), self._shapes[cache][2]
                    return past + (0 if is_fixed else self._shapes[query][1]) - (position == 5)
        lengths = [shape[1] for shape in self._shapes.values() if len(shape) > 1]
        return lengths[0] if lengths and "len" in value.name.lower() else None


def _uses(value: Value) -> Iterator[tuple[Node, int]]:
    """Each node that reads a value's elements, with the operand's position, through ops that move them."""
    pending, seen = [value], {value}
    while pending:
        value = pending.pop()
        for node in value.consumers:
            for position in (k for k, operand in enumerate(node.inputs) if operand is value):
                yield node, position
                carried = (
                    node.outputs if node.op in _CARRIERS and (position == 0 or node.op == "Concat") else ()
                )
                if (back := position - len(node.inputs)) >= -node.captures:
                    carried = tuple(subgraph.inputs[back] for subgraph in node.subgraphs)
                pending += [v for v in carried if v not in seen]
                seen.update(carried)


def compared_with(value: Value) -> list[int]:
    """The constants that a setting, such as a sample rate, is tested for."""
    others = (node.inputs[1 - position] for node, position in _uses(value) if node.op == "Equal")
    return [
        n for other in others if other and other.fact.static_shape in ((), (1,)) for n in other.ints() or ()
    ]
