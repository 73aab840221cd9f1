"""GraphEngine's own view of a model: OpDescs with named ports, and weights held by Const ops.

The exporter builds its files from these classes, and `load` and `save` let you edit such files.
"""

from graphferry_ge.opdesc._builder import OpDescBuilder
from graphferry_ge.opdesc._descs import Attribute, Floats, NamedAttributes, Strings, TensorDesc
from graphferry_ge.opdesc._graph import ComputeGraph, GeModel, Input, OpDesc, Output
from graphferry_ge.opdesc._loading import load
from graphferry_ge.opdesc._prototypes import Prototype
from graphferry_ge.opdesc._quantize import (
    QuantizeCalculation,
    QuantizeFactor,
    QuantizeParameters,
    get_quantize_factor,
    has_quantize_factor,
    set_quantize_factor,
)
from graphferry_ge.opdesc._saving import save
from graphferry_ge.opdesc._validation import validate
from graphferry_ge.opdesc._weights import (
    add_constant,
    clear_weights,
    const_op,
    constant_inputs,
    get_weights,
    non_constant_inputs,
    set_weights,
)

__all__ = [
    "Attribute",
    "ComputeGraph",
    "Floats",
    "GeModel",
    "Input",
    "NamedAttributes",
    "OpDesc",
    "OpDescBuilder",
    "Output",
    "Prototype",
    "QuantizeCalculation",
    "QuantizeFactor",
    "QuantizeParameters",
    "Strings",
    "TensorDesc",
    "add_constant",
    "clear_weights",
    "const_op",
    "constant_inputs",
    "get_quantize_factor",
    "get_weights",
    "has_quantize_factor",
    "load",
    "non_constant_inputs",
    "save",
    "set_quantize_factor",
    "set_weights",
    "validate",
]
