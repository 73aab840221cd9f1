"""Shapes for inputs with free dims. Only a run proves that they suit a model, so there are several tries."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from graphferry.errors import InvalidModelError
from graphferry.graph import Dim, ElementType, Expr, Fact, Graph, Node, Value, bounds
from graphferry.opset import OpSet, infer_facts

Shapes = dict[Value, tuple[int, ...]]

_BROADCASTING = frozenset("Add Div Max Min Mul Sub Where".split())
_UNKNOWN_RANK = (Expr.unknown(), Expr.unknown())


class _Sizes(NamedTuple):
    batch: int
    length: int
    side: int
    """Of an image. Networks that halve and double it need a multiple of 32 or more."""
    is_state: bool = False
    """Whether the unnamed dims of all inputs but the first are the batch, as in a recurrent state."""


_AMPLE = _Sizes(1, 16_000, 640, is_state=True)
_TRIES = (
    _Sizes(2, 12, 96),
    _Sizes(1, 12, 256),
    _Sizes(1, 512, 224, is_state=True),
    _AMPLE,
    _Sizes(1, 256, 128, is_state=True),
    _Sizes(1, 48, 48),  # The height of a line of text, for a recogniser.
    _Sizes(1, 1, 32),
    _Sizes(3, 3, 3),
    _Sizes(1, 1, 1),
)
_PAST = 5
_MAX_TOKENS = 512  # Attention takes memory in the square of this.


def shapes_to_try(inputs: Mapping[Value, Sequence[Dim] | None], ops: OpSet) -> Iterator[Shapes]:
    """Distinct choices of a shape for each input, the likeliest first.

    Those come last that are too short for the model's windows and strides.
    """
    declared = {value: _UNKNOWN_RANK if shape is None else shape for value, shape in inputs.items()}
    has_tokens = any(map(_holds_tokens, inputs))
    choices: list[Shapes] = []
    for sizes in _TRIES:
        if sizes.length <= _MAX_TOKENS or not has_tokens:
            shapes = _choose(declared, sizes)
            for choice in _with_mask_over_cache(inputs, shapes), shapes:
                choices += [choice] * (choice not in choices)
    if has_tokens or len(choices) == 1:
        yield from choices
        return
    ample, short = _inner_dims(_choose(declared, _AMPLE), ops), []
    for choice in choices:
        dims = _inner_dims(choice, ops)
        if ample and (not dims or any(dims.get(key, size) <= 1 < size for key, size in ample.items())):
            short.append(choice)
        else:
            yield choice
    yield from short


def _holds_tokens(value: Value) -> bool:
    """A vector of integers beside other inputs more likely holds their lengths."""
    type, rank = value.fact.type, len(value.fact.shape or ())
    is_alone = value.graph is not None and len(value.graph.inputs) == 1
    return bool(type and type.is_integer and type.bits > 16 and rank > (not is_alone))


def _inner_dims(shapes: Shapes, ops: OpSet) -> dict[tuple[str, int], int]:
    """The size of each axis of each named tensor, where it follows. It is empty if the shapes clash."""
    graph = next(iter(shapes)).graph or Graph()
    copy = graph.copy()
    for value, original in zip(copy.inputs, graph.inputs, strict=True):
        value.fact = Fact(original.fact.type, shapes[original])
    try:
        infer_facts(copy, ops)
    except InvalidModelError:
        return {}
    values = [*copy.inputs, *(value for node in copy for value in node.outputs if value.names)]
    dims = ((value.name, axis, dim) for value in values for axis, dim in enumerate(value.fact.shape or ()))
    return {(name, axis): dim for name, axis, dim in dims if isinstance(dim, int)}


def is_cache(value: Value) -> bool:
    """By its name or its reader, or since an output is like it but longer by another input's tokens."""
    shape, graph = value.fact.shape or (), value.graph
    if len(shape) > 2 and any(word in value.name.lower() for word in ("past", "cache")):
        return True
    if any(_is_fused_cache(value, node) for node in value.consumers):
        return True
    if len(shape) != 4 or graph is None:
        return False
    tokens = [other.shape[1] for other in graph.inputs if len(other.fact.shape or ()) == 2]
    results = [result.shape for result in graph.outputs if len(result.fact.shape or ()) == 4]
    free = [axis for axis in (1, 2) if isinstance(shape[axis], Expr)]
    return any(result[axis] - shape[axis] in tokens for result in results for axis in free)


def past_length(shapes: Mapping[Value, tuple[int, ...]]) -> int | None:
    """The number of tokens in a decoder's cache: the size of its last free axis but the heads' width."""
    for value in filter(is_cache, shapes):
        free = [axis for axis, dim in enumerate(value.shape[:-1]) if axis and isinstance(dim, Expr)]
        return shapes[value][free[-1] if free else -2]
    return None


def _is_fused_cache(value: Value, reader: Node) -> bool:
    return reader.op_type == "GroupQueryAttention" and value in reader.inputs[3:5]


def is_mask(value: Value) -> bool:
    return "mask" in value.name.lower()


def _choose(inputs: Mapping[Value, Sequence[Dim]], sizes: _Sizes) -> Shapes:
    """Axes that share a name get one size: that which an op demands of any of them, or else a guess."""
    axes = [
        (v, k, dim) for v, shape in inputs.items() for k, dim in enumerate(shape) if isinstance(dim, Expr)
    ]
    demanded = {(value, axis): _demanded(value, axis - len(inputs[value])) for value, axis, _ in axes}
    first = next(iter(inputs), None)
    named: dict[str, Dim] = {}
    unnamed: dict[Expr, int] = {}
    for value, axis, dim in sorted(axes, key=lambda entry: demanded[entry[:2]] is None):
        is_state = sizes.is_state and value is not first and not dim.name
        guess = sizes.batch if is_state else _guess(value, inputs[value], axis, sizes)
        low, high = bounds(dim)
        size = int(max(low, min(demanded[value, axis] or guess, high)))
        if dim.name:
            named.setdefault(dim.name, size)
        else:
            unnamed.setdefault(dim, size)

    def size_of(dim: Dim) -> int:
        if isinstance(dim, int):
            return dim
        size = dim.substitute(named)
        return size if isinstance(size, int) else unnamed[dim]

    return {value: tuple(map(size_of, shape)) for value, shape in inputs.items()}


def _guess(value: Value, shape: Sequence[Dim], axis: int, sizes: _Sizes) -> int:
    if "batch" in str(shape[axis]).lower() or (axis == 0 and (len(shape) > 1 or value.name == "beam_idx")):
        return sizes.batch
    if is_cache(value):
        return _PAST
    type = value.fact.type
    if len(shape) < 4 or is_mask(value) or not (type and (type.is_float or type is ElementType.UINT8)):
        return sizes.length
    if axis == 1 and shape[-1] not in (1, 3, 4):
        return 3
    return sizes.side if len(shape) == 4 else min(sizes.side, 32)


def _demanded(value: Value, axis: int) -> int | None:
    """The size that a direct consumer fixes for an axis, which is counted from the end."""
    for node in value.consumers:
        if _is_fused_cache(value, node) and axis == -1:
            widths = [y.shape[-1] for y in node.outputs[1:2] if y.fact.shape]
            return next((width for width in widths if isinstance(width, int)), None)
        for other in node.inputs:
            shape = other.fact.shape if other and other is not value else None
            if not shape:
                continue
            size: Dim | None = None
            if node.op in _BROADCASTING and len(shape) >= -axis and shape[axis] != 1:
                size = shape[axis]
            elif value is node.inputs[0] and other is node.inputs[1] and len(shape) > 1:
                if node.op in ("MatMul", "Gemm") and axis == (-2 if node.attributes.get("transA") else -1):
                    size = shape[-1 if node.attributes.get("transB") else -2]
                elif node.op == "Conv" and axis == 1 - len(shape):
                    size = shape[1] * node.attributes.get("group", 1)
            if isinstance(size, int):
                return size
    return None


def _with_mask_over_cache(declared: Mapping[Value, Sequence[Dim] | None], shapes: Shapes) -> Shapes:
    """A decoder's mask covers the cached tokens and the new ones, whatever its dim is called."""
    past = past_length(shapes)
    tokens = [
        shape[1] for v, shape in shapes.items() if len(shape) > 1 and not is_cache(v) and not is_mask(v)
    ]
    lengths = {v: shape[-1] for v, shape in declared.items() if shape and isinstance(shape[-1], Expr)}
    # Where no name tells, it is a matrix whose length is not that of the first input.
    first = next(iter(lengths.values()), None)
    masks = list(filter(is_mask, lengths)) or [
        v for v in lengths if len(shapes[v]) == 2 and lengths[v] != first
    ]
    return shapes | {v: (*shapes[v][:-1], past + tokens[0]) for v in masks if past is not None and tokens}
