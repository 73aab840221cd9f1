"""Ops on sequences and optionals, in terms of the tensors that those hold."""

from collections.abc import Sequence
from typing import NoReturn

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import ElementType, Fact, Graph, Value
from graphferry.opset import Builder, OpRules, normal_axis, unknown_shape
from graphferry.opset._sequences import (
    MAYBE,
    ONLY_INSIDE,
    STACKED,
    UNPACKED,
    Stack,
    items_of,
    listed,
    spelling,
)
from graphferry.opset._standard.control import move_first_axis, run_body, split_captures
from graphferry.opset._standard.indexing import from_front, positions

rules = OpRules()

_INT64 = ElementType.INT64


@rules.facts("SequenceConstruct", "SequenceErase", "SplitToSequence", STACKED)
def sequence_facts(x: Value, *others: Value | None) -> Fact:
    """The shapes of the items come out once the sequence is resolved."""
    return Fact(x.fact.type, kind="sequence")


@rules.facts("SequenceEmpty")
def sequence_empty_facts(*, dtype: int | None) -> Fact:
    return Fact(ElementType(dtype or ElementType.FLOAT), kind="sequence")


@rules.facts("SequenceInsert")
def sequence_insert_facts(sequence: Value, item: Value, position: Value | None = None) -> Fact:
    if sequence.fact.type and item.fact.type and sequence.type is not item.type:
        raise InvalidModelError(f"type mismatch: a sequence of {sequence.type} cannot hold {item.type}")
    return Fact(sequence.fact.type or item.fact.type, kind="sequence")


@rules.facts("ConcatFromSequence", "SequenceAt")
def item_facts(sequence: Value, position: Value | None = None, *, new_axis: int = 0) -> Fact:
    """The pieces of a tensor tell their rank at once, since a loop that loses one never finds it again."""
    split = sequence.node
    if not split or split.op != "SplitToSequence" or not (whole := split.inputs[0]) or not whole.fact.shape:
        return Fact(sequence.fact.type)
    is_squeezed = not any(split.inputs[1:]) and not split.attributes.get("keepdims", 1)
    return Fact(sequence.fact.type, unknown_shape(whole.rank - is_squeezed + new_axis))


@rules.facts("SequenceLength")
def sequence_length_facts(sequence: Value) -> Fact:
    return Fact(_INT64, ())


@rules.decomposes(*sorted(UNPACKED))
def still_in_use(op: Builder, *operands: Value | None, dtype: int | None = None) -> NoReturn:
    names = [repr(x.name) for x in operands if x and x.names and op.node.op == "SequenceConstruct"]
    advice = f"; ask for {', '.join(names)} instead (--output)" if names else ""
    raise Unsupported(f"its result cannot be replaced by tensors: {ONLY_INSIDE}{advice}")


def _known_place(position: Value, length: int, last: int) -> int | None:
    """A constant position counted from the front."""
    if (ints := position.ints()) is None:
        return None
    if len(ints) != 1 or not -length <= ints[0] <= last:
        raise InvalidModelError(f"position {list(ints)} is out of range for a sequence of {length}")
    return ints[0] + length if ints[0] < 0 else ints[0]


def _place(op: Builder, position: Value, length: Value) -> Value:
    return from_front(op, op.Reshape(position, []), length)


def _trimmed(op: Builder, x: Value, shape: Value) -> Value:
    return op.Slice(x, [0] * x.rank, shape) if x.rank else x


@rules.decomposes("SequenceLength")
def sequence_length(op: Builder, sequence: Value) -> Value:
    items = items_of(sequence)
    return op.dim(Stack.of(op, sequence).data, 0) if items is None else op.constant(len(items))


@rules.decomposes("SequenceAt")
def sequence_at(op: Builder, sequence: Value, position: Value) -> Value:
    items = items_of(sequence)
    if items is not None and (place := _known_place(position, len(items), len(items) - 1)) is not None:
        return items[place]
    item, shape = Stack.of(op, sequence).take(op, op.Reshape(position, []))
    return item if shape is None else _trimmed(op, item, shape)


@rules.decomposes("SequenceInsert")
def sequence_insert(op: Builder, sequence: Value, item: Value, position: Value | None = None) -> Value:
    items = items_of(sequence)
    count = len(items or ())
    place = _known_place(position, count, count) if position and count else count
    if items is not None and place is not None:
        return op.SequenceConstruct(*items[:place], item, *items[place:])
    stack = Stack.of(op, sequence)
    longer = Stack.join(op, [stack, Stack(op.Unsqueeze(item, [0]))])
    if position is not None:
        length = op.dim(stack.data, 0)
        new, at = op.Range(0, op.Add(length, 1), 1), _place(op, position, length)
        old = op.Sub(new, op.cast(op.Greater(new, at), _INT64))
        longer = longer.take(op, op.Where(op.Equal(new, at), length, old))
    return longer.sequence(op)


@rules.decomposes("SequenceErase")
def sequence_erase(op: Builder, sequence: Value, position: Value | None = None) -> Value:
    items, position = items_of(sequence), position or op.constant(-1)
    if items is not None and (place := _known_place(position, len(items), len(items) - 1)) is not None:
        return listed(op, items[:place] + items[place + 1 :], sequence.type)
    stack = Stack.of(op, sequence)
    length = op.dim(stack.data, 0)
    kept = op.Range(0, op.Sub(length, 1), 1)
    skips = op.GreaterOrEqual(kept, _place(op, position, length))
    return stack.take(op, op.Add(kept, op.cast(skips, _INT64))).sequence(op)


@rules.decomposes("SplitToSequence")
def split_to_sequence(
    op: Builder, x: Value, split: Value | None = None, *, axis: int, keepdims: int
) -> Value:
    axis = normal_axis(axis, x.rank)
    if split is None or (split.fact.uniform == 1 and split.fact.value is None):
        data = _axis_first(op, x, axis)
        return Stack(op.Unsqueeze(data, [axis + 1]) if keepdims or split else data).sequence(op)
    sizes = op.cast(split, _INT64)
    if not split.rank:
        if (chunk := split.ints()) and chunk[0] <= 0:
            raise InvalidModelError(f"it cannot cut pieces of size {chunk[0]}")
        total = op.dim(x, axis)
        sizes = op.Min(op.Range(total, 0, op.Neg(sizes)), sizes)
    if isinstance(count := sizes.shape[0], int):
        return listed(op, op.many("Split", count, x, sizes, axis=axis) if count else (), x.type)
    starts = op.Unsqueeze(op.CumSum(sizes, op.constant(0), exclusive=1), [1])
    longest = op.ReduceMax(op.Concat(sizes, [0], axis=0), keepdims=0)
    places = op.Min(op.Add(starts, op.Range(0, longest, 1)), op.Sub(op.dim(x, axis), 1))
    is_cut = [k == axis for k in range(x.rank)]
    shapes = op.Where(op.constant(is_cut), op.Unsqueeze(sizes, [1]), op.Shape(x))
    return Stack(_axis_first(op, op.Gather(x, places, axis=axis), axis), shapes).sequence(op)


def _axis_first(op: Builder, x: Value, axis: int) -> Value:
    return op.Transpose(x, perm=[axis, *(k for k in range(x.rank) if k != axis)])


@rules.decomposes("ConcatFromSequence")
def concat_from_sequence(op: Builder, sequence: Value, *, axis: int, new_axis: int) -> Value:
    if (items := items_of(sequence)) is not None:
        if not items:
            raise InvalidModelError("the sequence is empty")
        return op.Concat(*(op.Unsqueeze(item, [axis]) if new_axis else item for item in items), axis=axis)
    data, shapes = Stack.of(op, sequence)
    if shapes is not None and data.rank > 1:  # A larger item may have been erased.
        data = _trimmed(op, data, op.dims(op.dim(data, 0), op.ReduceMax(shapes, [0], keepdims=0)))
    if new_axis:
        return move_first_axis(op, data, axis)
    axis = normal_axis(axis, data.rank - 1)
    data = move_first_axis(op, data, axis)
    count, longest = op.dim(data, axis), op.dim(data, axis + 1)
    shape = op.dims(op.Shape(data, end=axis), op.Mul(count, longest), op.Shape(data, start=axis + 2))
    joined = op.Reshape(data, shape, allowzero=1)
    if shapes is None:
        return joined
    is_item = op.Less(positions(op, longest, 1, 2), op.Gather(shapes, [axis], axis=1))
    return op.Compress(joined, op.Reshape(is_item, [-1]), axis=axis)


@rules.decomposes("SequenceMap")
def sequence_map(op: Builder, *operands: Value, body: Graph) -> Sequence[Value]:
    own, captured = split_captures(op, operands)
    empty = [op.SequenceEmpty(dtype=value.type) for value in op.node.outputs]

    def step(op: Builder, position: Value, *done: Value) -> list[Value]:
        items = [op.SequenceAt(x, position) if x.fact.kind == "sequence" else x for x in own]
        results = run_body(op, body, [*items, *captured])
        return [op.SequenceInsert(*pair) for pair in zip(done, results, strict=True)]

    if (known := items_of(own[0])) is None:
        return op.loop(op.SequenceLength(own[0]), empty, step)
    done = empty
    for position in range(len(known)):
        done = step(op, op.constant(position), *done)
    return done


@rules.facts("Optional")
def optional_facts(content: Value | None = None, *, type: Fact | None) -> Fact:
    return Fact((content.fact if content else type or Fact()).type, kind="optional")


@rules.facts(MAYBE)
def maybe_facts(present: Value, content: Value | None = None, *, dtype: int | None = None) -> Fact:
    return Fact(content.fact.type if content else ElementType(dtype) if dtype else None, kind="optional")


@rules.decomposes("Optional")
def optional(op: Builder, content: Value | None = None, *, type: Fact | None) -> Value:
    return op.call(MAYBE, content is not None, content, dtype=type and type.type)


@rules.facts("OptionalHasElement")
def optional_has_element_facts(x: Value | None = None) -> Fact:
    return Fact(ElementType.BOOL, ())


@rules.decomposes("OptionalHasElement")
def optional_has_element(op: Builder, x: Value | None = None) -> Value | None:
    return spelling(x).inputs[0] if x and x.fact.kind == "optional" else op.constant(x is not None)


@rules.facts("OptionalGetElement")
def optional_get_element_facts(x: Value) -> Fact:
    return Fact(x.fact.type) if x.fact.kind == "optional" else x.fact


@rules.decomposes("OptionalGetElement")
def optional_get_element(op: Builder, x: Value) -> Value:
    content = spelling(x).inputs[1] if x.fact.kind == "optional" else x
    if content is None:
        raise InvalidModelError("the optional is always empty")
    return content
