"""How the runtime reads IR version 10, which Model Optimizer wrote until 2021.

- Such files keep attributes of the source's framework, which mean nothing.
- FP16 was a way to store a model. Its inputs are float32, and the CPU computes in float32.
- Outputs are int32 or float32.
"""

import functools
import inspect

from graphferry.graph import ElementType, Value
from graphferry.opset import Builder, OpRules, OpSet
from graphferry_ir._read.document import Network, Port
from graphferry_ir._vocabulary import DOMAIN

_ALWAYS_KEPT = "auto_broadcast auto_pad dilations kernel pads_begin pads_end rounding_type strides".split()


def modernize(network: Network) -> None:
    """Drop the attributes that are left over, and put float32 wherever a layer computes in float16."""
    for layer in network.layers:
        if known := _attributes_of(layer.type):
            layer.data = {key: text for key, text in layer.data.items() if key.replace("-", "_") in known}
        for key, text in layer.data.items():
            if key.endswith("_type") and text.lower() in ("f16", "fp16") and layer.type != "Const":
                layer.data[key] = "f32"
        layer.outputs = [p._replace(precision="FP32") if p.precision == "FP16" else p for p in layer.outputs]
        for body in layer.bodies.values():
            modernize(body)


@functools.cache
def _rules() -> OpSet:
    return OpSet(("", rules) for rules in OpRules.in_package("graphferry_ir._ops"))


@functools.lru_cache(maxsize=256)
def _attributes_of(type: str) -> set[str]:
    """What an op's rule takes, or takes only at a default. An op with no rule has none."""
    for rule in _rules().own("decomposition", f"{DOMAIN}.{type}"):
        parameters = inspect.signature(rule.function).parameters.values()
        return {
            *(p.name for p in parameters if p.kind is p.KEYWORD_ONLY),
            *(rule.defaults or ()),
            *_ALWAYS_KEPT,
        }
    return set()


def as_computed(op: Builder, constant: Value) -> Value:
    """A constant in the type in which layers read it."""
    return op.Cast(constant, to=ElementType.FLOAT) if constant.fact.type is ElementType.FLOAT16 else constant


def as_returned(op: Builder, value: Value, port: Port) -> Value:
    """An output in the type in which the caller gets it."""
    is_integer = port.precision in ("I32", "I64", "U32", "U64")
    return op.Cast(value, to=ElementType.INT32 if is_integer else ElementType.FLOAT)
