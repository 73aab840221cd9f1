"""What GE's ops mean in standard ops, by Huawei's documentation of each."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Value
from graphferry.opset import Builder
from graphferry_ge._meanings import elementwise, images, layers, movement
from graphferry_ge.opdesc import Prototype

MEANINGS = elementwise.means | images.means | layers.means | movement.means


def explain(op: Builder, attributes: Mapping[str, Any]) -> Value | Sequence[Value | None]:
    """Build the standard ops for the node that `op` replaces.

    A meaning is given the attributes that it names, with the prototype's defaults. It is not tried if
    another one of the prototype's has a value other than its default.
    """
    prototype, meaning = Prototype.find(op.node.op_type), MEANINGS[op.node.op_type]
    named = meaning.__code__.co_varnames[meaning.__code__.co_argcount :][: meaning.__code__.co_kwonlyargcount]
    keywords = {name: attributes[name] for name in named if name in attributes}
    for name, declared in prototype.attributes.items() if prototype else ():
        value = attributes.get(name, declared.default)
        if value is None or not (declared.fits(value) or value == declared.default):
            raise InvalidModelError(f"it needs the attribute {name}, of the kind {declared.kind}")
        if name in named:
            keywords[name] = value
        elif value != declared.default:
            raise Unsupported(f"the attribute {name}={value!r:.60} is not supported")
    try:
        return meaning(op, *op.node.inputs, **keywords)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise InvalidModelError(f"its operands or attributes make no sense ({error!r})") from error
