"""Builds the preprocessing steps in front of an input, and folds what it can into the first convolutions."""

from dataclasses import replace

import numpy as np

from graphferry.graph import FUSED_NAMES, Expr, Fact, FusedNames, Node, Value
from graphferry.opset import Builder, OpSet
from graphferry.opset._apply import try_rule
from graphferry.passes._preprocessing.steps import Steps


def insert_steps(x: Value, steps: Steps, ops: OpSet, *, fold: bool) -> None:
    """Replace an input by one of the same name that takes the data as it is fed."""
    graph, name, readers = x.graph, x.name, x.consumers
    assert graph is not None
    fed = graph.add_input(name, _fed_fact(x, steps))
    graph.inputs[graph.inputs.index(x)] = graph.inputs.pop()
    folds = fold and not x.is_output and all(_can_absorb(node, x, steps) for node in readers)
    # Padding is added after the mean is subtracted, so a bias could not stand for the mean at the borders.
    folds_mean = folds and not any(map(_is_padded, readers))
    kept = steps
    if folds:
        mean = () if folds_mean else steps.mean[:: -1 if steps.reverse else 1]
        kept = replace(steps, reverse=False, mean=mean, scale=())
    op = Builder(graph, ops, next(iter(graph), None))
    prepared = _prepared(op, fed, kept)
    for node in op._created:
        node.name = f"{name}/preprocessing/{node.op_type}"
        node.rt_info[FUSED_NAMES] = FusedNames(node.name)
    for node in readers:
        node.set_inputs([prepared if value is x else value for value in node.inputs])
    graph.set_outputs([prepared if value is x else value for value in graph.outputs], graph.output_names)
    absorbed = steps if folds_mean else replace(steps, mean=())
    for node in readers if folds and (absorbed.reverse or absorbed.mean or absorbed.scale) else ():
        if isinstance(outcome := try_rule(node, ops, lambda op: [_convolution(op, absorbed)]), Exception):
            raise outcome


def _fed_fact(x: Value, steps: Steps) -> Fact:
    if not steps.layout:
        return Fact(steps.fed_type, x.fact.shape)
    dims = dict(zip(steps.layout, x.shape, strict=True))
    if steps.size:
        dims.update(H=Expr.symbol(f"{x.name}_height"), W=Expr.symbol(f"{x.name}_width"))
    return Fact(steps.fed_type, tuple(dims[letter] for letter in steps.fed_layout))


def _prepared(op: Builder, x: Value, steps: Steps) -> Value:
    x = op.cast(x, steps.working_type)
    if steps.size:  # Runtimes resize the last axes of an image, whatever layout the model has.
        planar = "".join(letter for letter in "NCDHW" if letter in steps.layout)
        x = _transposed(op, x, steps.fed_layout, planar)
        image = op.Unsqueeze(x, list(range(4 - x.rank))) if x.rank < 4 else x
        image = op.Resize(image, None, None, steps.size, axes=(image.rank - 2, image.rank - 1), mode="linear")
        x = _transposed(
            op, op.Squeeze(image, list(range(4 - x.rank))) if x.rank < 4 else image, planar, steps.layout
        )
    else:
        x = _transposed(op, x, steps.fed_layout, steps.layout)
    if steps.reverse:
        x = op.Gather(x, [2, 1, 0], axis=steps.layout.index("C"))
    if steps.mean:
        x = op.Sub(x, steps.along_channels(steps.mean))
    if steps.scale:
        x = op.Div(x, steps.along_channels(steps.scale))
    return op.cast(x, steps.type)


def _transposed(op: Builder, x: Value, old: str, new: str) -> Value:
    return x if old == new else op.Transpose(x, perm=[old.index(letter) for letter in new])


def _can_absorb(node: Node, x: Value, steps: Steps) -> bool:
    """Whether a node is a convolution of `x` whose weights can change without being rounded."""
    if node.op != "Conv" or node.attributes["group"] != 1 or x.type is not steps.working_type:
        return False
    has_channels_first = steps.layout[1:2] == "C" or not steps.layout
    return has_channels_first and all(value.fact.value for value in node.inputs[1:] if value)


def _is_padded(convolution: Node) -> bool:
    attributes = convolution.attributes
    return attributes["auto_pad"].startswith("SAME") or any(attributes.get("pads", ()))


def _convolution(op: Builder, steps: Steps) -> Value:
    """Conv((reverse(x) - mean) / scale, w, b)  ->  Conv(x, reverse(w / scale), b - sum(mean * w / scale))."""
    x, w, b = (*op.node.inputs, None)[:3]
    assert w is not None
    if steps.scale:
        w = op.Div(w, steps.along_channels(steps.scale))
    if steps.mean:
        shift = op.ReduceSum(op.Mul(w, steps.along_channels(steps.mean)), np.arange(1, w.rank), keepdims=0)
        b = op.Sub(b, shift) if b else op.Neg(shift)
    return op.Conv(x, op.Gather(w, [2, 1, 0], axis=1) if steps.reverse else w, b, **op.node.attributes)
