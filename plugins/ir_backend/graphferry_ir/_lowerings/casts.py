"""Changes of element type."""

from graphferry.errors import Unsupported
from graphferry.graph import DECOMPRESSION, ElementType, Value
from graphferry.opset import Lowerings, Target
from graphferry_ir._vocabulary import type_name

lowers = Lowerings()


@lowers("Cast")
def cast(ir: Target, x: Value, *, to: int) -> Value:
    target = ElementType(to)
    type_name(x.type)
    if ElementType.STRING in (x.type, target) or target > ElementType.BFLOAT16:
        raise Unsupported(f"a cast from {x.type} to {target} is not supported")
    result = ir.Convert(x, destination_type=type_name(target))
    if DECOMPRESSION in ir.node.rt_info and result.node:
        result.node.rt_info[DECOMPRESSION] = ir.node.rt_info[DECOMPRESSION]
    return result
