"""The custom ops of the com.acme domain. Each is defined once, by standard ops, for every backend."""

from graphferry import OpRules, Unsupported, hookimpl
from graphferry.graph import Value
from graphferry.opset import Builder, Lowerings, Target

GRAPHFERRY_API = 1

rules = OpRules()
lowers_for_ir = Lowerings()


@rules.decomposes("com.acme.Swoosh")
def swoosh(op: Builder, x: Value, *, beta: float = 1.0) -> Value:
    return op.Mul(x, op.Sigmoid(op.Mul(x, beta)))


@lowers_for_ir("com.acme.Swoosh")
def swoosh_as_one_layer(ir: Target, x: Value, *, beta: float = 1.0) -> Value:
    """OpenVINO has this very op. Other backends get the decomposition."""
    return ir.Swish(x, ir.scalar(beta, like=x))


@rules.decomposes("com.acme.ChannelShuffle")
def channel_shuffle(op: Builder, x: Value, *, groups: int) -> Value:
    if x.rank < 2:
        raise Unsupported("its input has no channel axis")
    if groups < 1 or (isinstance(x.shape[1], int) and x.shape[1] % groups):
        raise Unsupported(f"{x.shape[1]} channels do not make {groups} groups")
    batch, channels, *rest = (op.dim(x, axis) for axis in range(x.rank))
    grouped = op.Reshape(x, [batch, groups, op.Div(channels, groups), *rest], allowzero=1)
    swapped = op.Transpose(grouped, perm=[0, 2, 1, *range(3, x.rank + 1)])
    return op.Reshape(swapped, [batch, channels, *rest], allowzero=1)


@rules.decomposes("com.acme.Moments")
def moments(op: Builder, x: Value, *, axis: int = -1) -> tuple[Value, Value]:
    mean = op.ReduceMean(x, [axis])
    deviation = op.Sub(x, mean)
    return op.Squeeze(mean, [axis]), op.ReduceMean(op.Mul(deviation, deviation), [axis], keepdims=0)


@hookimpl
def graphferry_ops() -> list[OpRules]:
    return [rules]


@hookimpl
def graphferry_lowerings(backend: str) -> list[Lowerings]:
    return [lowers_for_ir] if backend == "ir" else []
