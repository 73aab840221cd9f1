"""What the NPU device asks of a model."""

from graphferry.graph import Model
from graphferry.plugin import PassContext


def warn_of_free_shapes(model: Model, context: PassContext) -> bool:
    """Name the first input or node whose shape is not fixed, since the NPU's compiler takes none."""
    for value in model.graph.inputs:
        if value.fact.static_shape is None:
            context.warn(
                f"the NPU needs fixed shapes, and the input {value.name!r} has free dims; "
                "fix them with --dim or --input"
            )
            return False
    for node in model.graph.walk():
        if any(value.is_used and value.fact.static_shape is None for value in node.outputs):
            context.warn(
                f"{node}: the NPU needs fixed shapes, and that of its result depends on run-time values; "
                "fix those with --freeze, or end the model before it with --output"
            )
            break
    return False
