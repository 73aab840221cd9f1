"""Normalizations. Their statistics are taken in float32 or wider."""

from collections.abc import Sequence

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Builder, OpRules, broadcast, normal_axis, size_of
from graphferry.opset._facts.shapes import same_dim
from graphferry.opset._standard._layers import no_products, per_channel, widened

rules = OpRules()
rules.cost(*(f"{kind}Normalization" for kind in ("Batch", "Group", "Instance", "Layer", "RMS")))(no_products)


def _moments(op: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, the deviation from it, and the variance."""
    mean = op.ReduceMean(x, axes)
    centred = op.Sub(x, mean)
    return mean, centred, op.ReduceMean(op.Mul(centred, centred), axes)


def _standardized(op: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    _, centred, variance = _moments(op, widened(op, x), axes)
    return op.cast(op.Div(centred, op.Sqrt(op.Add(variance, epsilon))), x.type)


def _scale_channels(op: Builder, x: Value, scale: Value, bias: Value) -> Value:
    return op.Add(op.Mul(x, per_channel(op, scale, x.rank)), per_channel(op, bias, x.rank))


def _stashed(op: Builder, x: Value, stash_type: int) -> Value:
    return op.cast(x, ElementType.DOUBLE) if stash_type == ElementType.DOUBLE else widened(op, x)


@rules.facts("LRN", "LpNormalization", "MeanVarianceNormalization")
def same_facts(x: Value) -> Fact:
    return x.fact.without_value()


@rules.facts("BatchNormalization", "GroupNormalization", "InstanceNormalization")
def channelwise_facts(x: Value, *vectors: Value) -> list[Fact]:
    for vector in vectors if x.fact.shape and x.rank > 1 else ():
        if vector.fact.shape is not None:
            same_dim(x.shape[1], size_of(vector.shape), f"the channels of the input and of {vector.name!r}")
    return [value.fact.without_value() for value in (x, *vectors[2:])]


@rules.decomposes("BatchNormalization")
def batch_normalization(
    op: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int,
) -> list[Value]:
    wide, running = widened(op, x), []
    if training_mode:
        found = _moments(op, wide, [0, *range(2, x.rank)])[::2]
        current = [op.Reshape(statistic, [-1]) for statistic in found]
        for old, new in zip((mean, variance), current, strict=True):
            running.append(op.Add(op.Mul(old, momentum), op.Mul(op.cast(new, old.type), 1 - momentum)))
        mean, variance = current
    scale, bias, mean, variance = (op.cast(v, wide.type) for v in (scale, bias, mean, variance))
    factor = op.Div(scale, op.Sqrt(op.Add(variance, epsilon)))
    y = _scale_channels(op, op.Sub(wide, per_channel(op, mean, x.rank)), factor, bias)
    return [op.cast(y, x.type), *running]


@rules.decomposes("InstanceNormalization")
def instance_normalization(op: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    if x.rank < 3:
        raise InvalidModelError("the input has no spatial axis")
    return _scale_channels(op, _standardized(op, x, range(2, x.rank), epsilon), scale, bias)


@rules.decomposes("GroupNormalization")
def group_normalization(
    op: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float, num_groups: int, stash_type: int
) -> Value:
    channels = x.shape[1]
    if num_groups < 1 or (isinstance(channels, int) and channels % num_groups):
        raise InvalidModelError(f"{channels} channels do not form {num_groups} groups")
    size = op.Div(op.ReduceProd(op.Shape(x, start=1)), num_groups)
    groups = op.Reshape(_stashed(op, x, stash_type), [0, num_groups, size])
    ones, zeros = (op.Expand(op.constant(number, groups.type), [num_groups]) for number in (1, 0))
    normal = op.InstanceNormalization(groups, ones, zeros, epsilon=epsilon)
    return _scale_channels(op, op.Reshape(op.cast(normal, x.type), op.Shape(x), allowzero=1), scale, bias)


@rules.facts("LayerNormalization")
def layer_normalization_facts(
    x: Value, scale: Value, bias: Value | None = None, *, axis: int, stash_type: int
) -> list[Fact]:
    shape = x.fact.shape
    if shape is not None:
        broadcast(shape, *(v.shape for v in (scale, bias) if v and v.fact.shape is not None))
        kept = normal_axis(axis, x.rank)
        shape = shape[:kept] + (1,) * (x.rank - kept)
    return [x.fact.without_value(), *[Fact(ElementType(stash_type), shape)] * 2]


@rules.decomposes("LayerNormalization")
def layer_normalization(
    op: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> list[Value]:
    mean, centred, variance = _moments(op, _stashed(op, x, stash_type), _axes_from(axis, x))
    deviation = op.Sqrt(op.Add(variance, epsilon))
    y = op.Mul(op.cast(op.Div(centred, deviation), x.type), scale)
    statistics = [op.cast(value, ElementType(stash_type)) for value in (mean, op.Div(1, deviation))]
    return [y if bias is None else op.Add(y, bias), *statistics]


def _axes_from(axis: int, x: Value) -> range:
    return range(axis if axis < 0 else normal_axis(axis, x.rank) - x.rank, 0)


@rules.facts("RMSNormalization")
def rms_normalization_facts(x: Value, scale: Value, *, axis: int) -> Fact:
    if x.fact.shape is not None:
        normal_axis(axis, x.rank)
    return Fact(scale.fact.type, x.fact.shape)


@rules.decomposes("RMSNormalization")
def rms_normalization(
    op: Builder, x: Value, scale: Value, *, axis: int, epsilon: float, stash_type: int
) -> Value:
    """This order of ops is the one that runtimes recognise, to fuse it and to keep it out of float16."""
    wide = _stashed(op, x, stash_type)
    mean = op.ReduceMean(op.Pow(wide, op.constant(2, wide.type)), _axes_from(axis, x))
    inverse = op.Div(1, op.Sqrt(op.Add(mean, epsilon)))
    return op.Mul(scale, op.cast(op.Mul(wide, inverse), scale.type))


@rules.decomposes("MeanVarianceNormalization")
def mean_variance_normalization(op: Builder, x: Value, *, axes: tuple[int, ...], epsilon: float) -> Value:
    _, centred, variance = _moments(op, widened(op, x), axes)
    return op.cast(op.Div(centred, op.Add(op.Sqrt(variance), epsilon)), x.type)


@rules.decomposes("LpNormalization")
def lp_normalization(op: Builder, x: Value, *, axis: int, p: int) -> Value:
    if p not in (1, 2):
        raise Unsupported(f"p={p} is neither 1 nor 2")
    wide = widened(op, x)
    norm = op.call(f"ReduceL{p}", wide, [axis])
    return op.cast(op.Div(wide, op.Where(op.Equal(norm, 0), 1, norm)), x.type)


@rules.decomposes("LRN")
def lrn(op: Builder, x: Value, *, alpha: float, beta: float, bias: float, size: int) -> Value:
    """The channels become a spatial axis, along which a pool takes the mean of the squares."""
    wide = widened(op, x)
    squares = op.Unsqueeze(op.Reshape(op.Mul(wide, wide), [0, 0, op.ReduceProd(op.Shape(x, start=2))]), [1])
    pads = [(size - 1) // 2, 0, size // 2, 0]
    mean = op.AveragePool(squares, kernel_shape=[size, 1], pads=pads, count_include_pad=1)
    divisor = op.Pow(op.Add(op.Mul(op.Reshape(mean, op.Shape(x), allowzero=1), alpha), bias), beta)
    return op.cast(op.Div(wide, divisor), x.type)
