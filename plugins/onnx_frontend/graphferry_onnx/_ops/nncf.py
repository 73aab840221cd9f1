"""The ops of OpenVINO's own ONNX domain that NNCF and Intel's training extensions write."""

from graphferry.errors import InvalidModelError
from graphferry.graph import Value
from graphferry.opset import Builder, OpRules

rules = OpRules()

_OPENVINO = "org.openvinotoolkit."


@rules.decomposes(_OPENVINO + "FakeQuantize", defaults={"auto_broadcast": "numpy"})
def fake_quantize(
    op: Builder, x: Value, low: Value, high: Value, output_low: Value, output_high: Value, *, levels: int
) -> Value:
    """Round to one of some evenly spaced levels. Where the bounds are equal, it is a step."""
    if levels < 2:
        raise InvalidModelError(f"{levels=} is less than 2")
    span = op.Sub(high, low)
    steps = op.Round(op.Mul(op.Sub(x, low), op.Div(levels - 1, op.Where(op.Equal(span, 0), 1, span))))
    inside = op.Add(op.Mul(steps, op.Div(op.Sub(output_high, output_low), levels - 1)), output_low)
    clamped = op.Where(op.Less(op.Max(low, high), x), output_high, inside)
    return op.Where(op.LessOrEqual(x, op.Min(low, high)), output_low, clamped)


@rules.decomposes(_OPENVINO + "Swish")
def swish(op: Builder, x: Value, beta: Value | None = None) -> Value:
    return op.Mul(x, op.Sigmoid(op.Mul(x, beta))) if beta else op.Swish(x)


@rules.decomposes(_OPENVINO + "GroupNorm", _OPENVINO + "ExperimentalDetectronGroupNorm")
def group_norm(
    op: Builder, x: Value, scale: Value, bias: Value, *, num_groups: int, eps: float = 1e-6
) -> Value:
    return op.GroupNormalization(
        x, op.Reshape(scale, [-1]), op.Reshape(bias, [-1]), num_groups=num_groups, epsilon=eps
    )
