"""Pools that round down. ceil_mode reaches them as padding, because IR's own rounding differs."""

from typing import Any

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Value
from graphferry.opset import Lowerings, Target
from graphferry_ir._lowerings._windows import Ints, geometry

lowers = Lowerings()


def _pool(x: Value, kernel_shape: Ints, ceil_mode: int, **window: Any) -> dict[str, Any]:
    if ceil_mode:
        raise Unsupported("IR rounds the size of a pool up in another way")
    return geometry(x, **window) | {"kernel": kernel_shape, "rounding_type": "floor"}


@lowers("MaxPool")
def max_pool(ir: Target, x: Value, *, storage_order: int, **window: Any) -> Value:
    if ir.op.wants(1):
        raise Unsupported("the indices of the maxima are not taken from IR's pool")
    attributes = _pool(x, **window)
    if set(attributes["dilations"]) != {1}:
        outputs = [x.type, ElementType.INT64]
        attributes.update(version="opset8", index_element_type="i64", axis=0)
        return ir.many("MaxPool", outputs, x, **attributes)[0]
    del attributes["dilations"]
    return ir.MaxPool(x, **attributes)


@lowers("AveragePool")
def average_pool(ir: Target, x: Value, *, count_include_pad: int, **window: Any) -> Value:
    attributes = _pool(x, **window)
    if set(attributes.pop("dilations")) != {1}:
        raise Unsupported("older releases have no dilated average pool")
    return ir.AvgPool(x, **attributes, **{"exclude-pad": not count_include_pad})
