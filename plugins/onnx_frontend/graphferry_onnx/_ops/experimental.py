"""The experimental ops that ONNX withdrew in opset 10. Models converted from Caffe and Core ML hold them."""

import numpy as np

from graphferry.graph import Value
from graphferry.opset import Builder, OpRules
from graphferry_onnx._read.lifting import LEGACY

rules = OpRules()


@rules.decomposes(f"{LEGACY}.Affine", at_once=True)
def affine(op: Builder, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return op.Add(op.Mul(x, alpha), beta)


@rules.decomposes(f"{LEGACY}.Scale", at_once=True)
def scale_(op: Builder, x: Value, *, scale: float = 1.0) -> Value:
    return op.Mul(x, scale)


@rules.decomposes(f"{LEGACY}.ImageScaler", at_once=True)
def image_scaler(op: Builder, x: Value, *, scale: float = 1.0, bias: tuple[float, ...] = (0.0,)) -> Value:
    return op.Add(op.Mul(x, scale), np.reshape(bias, (1, -1, 1, 1)))


@rules.decomposes(f"{LEGACY}.ScaledTanh", at_once=True)
def scaled_tanh(op: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return op.Mul(op.Tanh(op.Mul(x, beta)), alpha)


@rules.decomposes(f"{LEGACY}.ParametricSoftplus", at_once=True)
def parametric_softplus(op: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return op.Mul(op.Softplus(op.Mul(x, beta)), alpha)


@rules.decomposes(f"{LEGACY}.Crop", at_once=True)
def crop(op: Builder, x: Value, *, border: tuple[int, ...], scale: tuple[int, ...] = ()) -> Value:
    """`scale`, despite its name, is the height and width of the result."""
    left, top, right, bottom = border
    ends = [top + scale[0], left + scale[1]] if scale else [-bottom or 2**63 - 1, -right or 2**63 - 1]
    return op.Slice(x, [top, left], ends, [2, 3])


@rules.decomposes(f"{LEGACY}.MeanVarianceNormalization", at_once=True)
def mean_variance_normalization(
    op: Builder, x: Value, *, across_channels: int = 0, normalize_variance: int = 1
) -> Value:
    axes = [0, *range(1 if across_channels else 2, x.rank)]
    return (
        op.MeanVarianceNormalization(x, axes=axes)
        if normalize_variance
        else op.Sub(x, op.ReduceMean(x, axes))
    )
