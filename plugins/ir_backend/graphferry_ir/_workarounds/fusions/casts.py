"""Casts that a device fails to rewrite."""

from collections.abc import Iterator

from graphferry.graph import ElementType, Value
from graphferry_ir._workarounds._workaround import Workaround

boolean_cast = Workaround(
    "boolean-cast-of-several-outputs", "A cast to boolean of a result of `TopK` or `Split` does not load."
)

_VIEWS = ("Convert", "Reshape", "Squeeze", "Unsqueeze")


@boolean_cast.separates("Convert")
def one_of_several(y: Value, x: Value) -> Iterator[Value]:
    node = x.node if y.fact.type is ElementType.BOOL else None
    while node and node.op_type in _VIEWS and node.inputs[0]:
        node = node.inputs[0].node
    if node and len(node.outputs) > 1:
        yield x
