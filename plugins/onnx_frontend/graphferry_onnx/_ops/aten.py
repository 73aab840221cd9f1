"""The ATen nodes that PyTorch leaves for ops that it cannot export.

An argument that is no tensor comes as an attribute from older releases, and as a constant from newer ones.
"""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, OpRules, normal_axis

rules = OpRules()

_INT64 = ElementType.INT64
_Result = Value | Sequence[Value | None]


def _plain(argument: Any) -> Any:
    """An argument that must be known, as a number or a list of numbers."""
    if not isinstance(argument, Value):
        return argument
    if (array := argument.array()) is None:
        raise Unsupported(f"{argument.name!r} is known only at run time")
    return array.tolist()


def embedding_bag(
    op: Builder,
    weight: Value,
    indices: Value,
    offsets: Value,
    scale_grad_by_freq: Any = 0,
    mode: Any = 0,
    sparse: Any = 0,
    per_sample_weights: Value | None = None,
    include_last_offset: Any = 0,
    padding_idx: Any = None,
) -> Value:
    """Scatter the rows into their bags. One more bag takes those that belong to none."""
    if (kind := _plain(mode)) not in (0, 1, 2):
        raise Unsupported(f"mode={kind} is not sum, mean or max")
    offsets, count = op.cast(offsets, _INT64), op.Sub(op.dim(offsets, 0), int(_plain(include_last_offset)))

    def scattered(size: Value, places: Value, values: Value, fill: float, reduction: str) -> Value:
        start = op.Expand(op.constant(fill, values.type), [op.Add(size, 1), op.Shape(values, start=1)])
        places = op.Expand(op.Reshape(places, [-1] + [1] * (values.rank - 1)), op.Shape(values))
        return op.Slice(op.ScatterElements(start, places, values, reduction=reduction), [0], [size], [0])

    begins = scattered(op.dim(indices, 0), offsets, op.Expand(1, op.Shape(offsets)), 0, "add")
    bags = op.Sub(op.CumSum(begins, op.constant(0)), 1)
    if (padding := _plain(padding_idx)) is not None and padding >= 0:
        bags = op.Where(op.Equal(indices, padding), count, bags)
    rows = op.Gather(weight, indices)
    rows = op.Mul(rows, op.Unsqueeze(per_sample_weights, [1])) if per_sample_weights else rows
    sizes = scattered(count, bags, op.Expand(op.constant(1, rows.type), [op.dim(rows, 0), 1]), 0, "add")
    if kind == 2:
        return op.Where(op.Equal(sizes, 0), 0, scattered(count, bags, rows, -math.inf, "max"))
    sums = scattered(count, bags, rows, 0, "add")
    return op.Div(sums, op.Max(sizes, 1)) if kind else sums


def layer_norm(
    op: Builder,
    x: Value,
    *others: Value | None,
    normalized_shape: Any = None,
    eps: Any = 1e-5,
    cudnn_enable: Any = 0,
) -> Value:
    if normalized_shape is None:
        normalized_shape, others, eps = others[0], others[1:], (*others, None, None, None)[3] or eps
    weight, bias = (*others, None, None)[:2]
    axis = -np.size(_plain(normalized_shape))
    weight = weight or op.Expand(op.constant(1, x.type), op.Shape(x, start=axis))
    return op.LayerNormalization(x, weight, bias, axis=axis, epsilon=_plain(eps))


def group_norm(
    op: Builder,
    x: Value,
    *others: Value | None,
    num_groups: Any = None,
    eps: Any = 1e-5,
    cudnn_enabled: Any = 0,
) -> Value:
    if num_groups is None:
        num_groups, others, eps = others[0], others[1:], (*others, None, None, None)[3] or eps
    weight, bias = (
        given or op.Expand(op.constant(fill, x.type), [op.dim(x, 1)])
        for given, fill in zip((*others, None, None), (1, 0), strict=False)
    )
    return op.GroupNormalization(x, weight, bias, num_groups=_plain(num_groups), epsilon=_plain(eps))


def _adaptive_avg_pool(axes: int, op: Builder, x: Value, output_size: Any) -> Value:
    """Multiply each of the last axes by the matrix that averages its windows."""
    turned = (*range(x.rank - axes), *range(x.rank - axes + 1, x.rank), x.rank - axes)
    for count in np.broadcast_to(_plain(output_size), axes).tolist():
        x = op.Transpose(x, perm=turned)
        size, bins = op.dim(x, -1), np.arange(count)
        at = op.Unsqueeze(op.Mul(op.Range(0, size, 1), count), [1])
        inside = op.And(
            op.Greater(op.Add(at, count), op.Mul(bins, size)), op.Less(at, op.Mul(bins + 1, size))
        )
        x = op.MatMul(x, op.Div(op.cast(inside, x.type), op.ReduceSum(op.cast(inside, x.type), [0])))
    return x


def avg_pool2d(
    op: Builder,
    x: Value,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: Any = 0,
    count_include_pad: Any = 1,
) -> Value:
    kernel, strides, pads = (
        np.broadcast_to(pair, 2).tolist()
        for pair in (_plain(kernel_size), _plain(stride) or _plain(kernel_size), _plain(padding))
    )
    flags = {"ceil_mode": int(_plain(ceil_mode)), "count_include_pad": int(_plain(count_include_pad))}
    return op.AveragePool(x, kernel_shape=kernel, strides=strides, pads=pads * 2, **flags)


def adaptive_max_pool2d(op: Builder, x: Value, output_size: Any) -> Value:
    """Gather each window, with its last element repeated up to the length of the longest."""
    for axis, count in zip((-2, -1), np.broadcast_to(_plain(output_size), 2).tolist(), strict=True):
        size, bins = op.dim(x, axis), np.arange(count)[:, None]
        firsts, lasts = op.Div(op.Mul(bins, size), count), op.Div(op.Sub(op.Mul(bins + 1, size), 1), count)
        places = op.Min(op.Add(firsts, op.Range(0, op.Add(op.Div(size, count), 2), 1)), lasts)
        x = op.ReduceMax(op.Gather(x, places, axis=axis), [axis], keepdims=0)
    return x


def scaled_dot_product_attention(
    op: Builder,
    q: Value,
    k: Value,
    v: Value,
    attn_mask: Value | None = None,
    dropout_p: Any = 0,
    is_causal: Any = 0,
    scale: Any = None,
    enable_gqa: Any = 0,  # The shapes show it.
) -> Value:
    if _plain(dropout_p) or q.rank != 4:
        raise Unsupported("it must have no dropout, and operands of rank 4")
    return op.Attention(q, k, v, attn_mask, is_causal=int(_plain(is_causal)), scale=_plain(scale))


def flip(op: Builder, x: Value, dims: Any) -> Value:
    axes = np.ravel(_plain(dims)).tolist()
    return op.Slice(x, [-1] * len(axes), [-(2**63)] * len(axes), axes, [-1] * len(axes))


def _running(op_type: str, op: Builder, x: Value, dim: Any) -> Value:
    return op.call(op_type, op.cast(x, x.type if x.type.is_float else _INT64), op.constant(_plain(dim)))


def _running_extreme(op_type: str, op: Builder, x: Value, dim: Any) -> Sequence[Value]:
    return op.many(op_type, 2, x, dim=_plain(dim))


def argmax(op: Builder, x: Value, dim: Any = None, keepdim: Any = 0) -> Value:
    if dim is not None:
        return op.ArgMax(x, axis=_plain(dim), keepdims=int(_plain(keepdim)))
    return op.Reshape(op.ArgMax(op.Reshape(x, [-1])), [1] * x.rank * int(_plain(keepdim)))


def index(op: Builder, x: Value, *indices: Value | None) -> Value:
    """Gather as `x[a, b]` does, along the first axes."""
    given = [op.cast(places, _INT64) for places in indices if places and places.type.bits >= 32]
    if not given or len(given) < len(indices):
        raise Unsupported("it indexes by a mask, or skips an axis")
    shape = op.Shape(functools.reduce(op.Add, given))
    return op.GatherND(x, op.Concat(*(op.Unsqueeze(op.Expand(v, shape), [-1]) for v in given), axis=-1))


def diagonal(op: Builder, x: Value, offset: Any = 0, dim1: Any = 0, dim2: Any = 1) -> Value:
    axes, shift = [normal_axis(_plain(dim), x.rank) for dim in (dim1, dim2)], _plain(offset)
    x = op.Transpose(x, perm=[axis for axis in range(x.rank) if axis not in axes] + axes)
    height, width = op.dim(x, -2), op.dim(x, -1)
    rows = op.Range(max(-shift, 0), op.Min(height, op.Sub(width, shift)), 1)
    flat = op.Reshape(x, [op.Shape(x, end=-2), op.Mul(height, width)], allowzero=1)
    return op.Gather(flat, op.Add(op.Mul(rows, op.Add(width, 1)), shift), axis=-1)


def roll(op: Builder, x: Value, shifts: Any, dims: Any) -> Value:
    if not np.size(_plain(dims)):
        raise Unsupported("it rolls the flattened tensor")
    for shift, axis in zip(*(np.ravel(_plain(values)).tolist() for values in (shifts, dims)), strict=True):
        size = op.dim(x, axis)
        x = op.Gather(x, op.Mod(op.Sub(op.Range(0, size, 1), shift), size), axis=axis)
    return x


def grid_sampler(
    op: Builder, x: Value, grid: Value, interpolation_mode: Any, padding_mode: Any, align_corners: Any
) -> Value:
    return op.call(
        "mmcv.grid_sampler",
        x,
        grid,
        interpolation_mode=_plain(interpolation_mode),
        padding_mode=_plain(padding_mode),
        align_corners=int(_plain(align_corners)),
    )


def _unary(op_type: str, op: Builder, x: Value) -> Value:
    return op.call(op_type, x)


_UNARY = {
    "acosh": "Acosh", "asinh": "Asinh", "atanh": "Atanh", "cosh": "Cosh", "expm1": "Expm1", "gelu": "Gelu",
    "hardswish": "HardSwish", "inverse": "com.microsoft.Inverse", "linalg_inv": "com.microsoft.Inverse",
    "log1p": "Log1p", "mish": "Mish", "numpy_T": "Transpose", "round": "Round", "silu": "Swish",
    "sinh": "Sinh",
}  # fmt: skip
_NAMESAKES: list[Callable[..., _Result]] = [
    adaptive_max_pool2d, argmax, avg_pool2d, diagonal, embedding_bag, flip, grid_sampler, group_norm, index,
    layer_norm, roll, scaled_dot_product_attention,
]  # fmt: skip
_OPERATORS: dict[str, Callable[..., _Result]] = {
    **{function.__name__: function for function in _NAMESAKES},
    **{name: functools.partial(_unary, op_type) for name, op_type in _UNARY.items()},
    **{f"adaptive_avg_pool{axes}d": functools.partial(_adaptive_avg_pool, axes) for axes in (1, 2, 3)},
    "affine_grid_generator": lambda op, theta, size, align_corners: op.AffineGrid(
        theta, size, align_corners=int(_plain(align_corners))
    ),
    **{name: functools.partial(_running_extreme, f"mmcv.{name}") for name in ("cummax", "cummin")},
    "cumprod": functools.partial(_running, "CumProd"),
    "cumsum": functools.partial(_running, "CumSum"),
    "embedding": lambda op, weight, indices, *training: op.Gather(weight, indices),
    "index_select": lambda op, x, dim, index: op.Gather(x, op.Reshape(index, [-1]), axis=_plain(dim)),
    "tril": lambda op, x, diagonal=0: op.Trilu(x, diagonal, upper=0),
    "triu": lambda op, x, diagonal=0: op.Trilu(x, diagonal, upper=1),
    "unfold": lambda op, x, dimension, size, step: op.call(
        "com.microsoft.UnfoldTensor", x, dim=_plain(dimension), size=_plain(size), step=_plain(step)
    ),
}


@rules.decomposes(
    "ATen", *(f"org.pytorch.aten.{name}" for name in ["ATen", *_OPERATORS]), at_once=True, defaults={}
)
def aten(
    op: Builder, *operands: Value | None, operator: str = "", overload_name: str = "", **arguments: Any
) -> _Result:
    """Call the function for an operator, which an attribute names or else the node's own type."""
    operator = operator or op.node.op_type
    function = _OPERATORS.get(operator.removeprefix("aten::").lstrip("_"))
    if function is None:
        raise Unsupported(f"PyTorch's {operator} has no rule; export with a newer opset, or with dynamo=True")
    try:
        inspect.signature(function).bind(op, *operands, **arguments)
    except TypeError as error:
        raise Unsupported(f"this form of PyTorch's {operator} has no rule: {error}") from error
    return function(op, *operands, **arguments)
