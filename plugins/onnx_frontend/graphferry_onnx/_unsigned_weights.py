"""Keeps onnxruntime's integer products exact, so that `verify` can take them for the truth.

On an x86 CPU without VNNI its kernels for uint8 by int8 add pairs of products in 16 bits, which saturate.
Those for uint8 by uint8 do not.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_PLACES = {  # Of the weights, and of their zero point.
    "ConvInteger": (1, 3),
    "DynamicQuantizeMatMul": (1, 3),
    "MatMulInteger": (1, 3),
    "MatMulIntegerToFloat": (1, 5),
    "QAttention": (1, 7),
    "QGemm": (3, 5),
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
}


def make_weights_unsigned(graph: onnx.GraphProto) -> None:
    """Add 128 to the int8 weights of each product with uint8 activations, and to their zero points."""
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    types |= {value.name: value.type.tensor_type.elem_type for value in graph.input}
    for node in list(graph.node):  # The runtime sorts the nodes, so new ones may come last.
        if node.op_type == "DynamicQuantizeLinear":
            types[node.output[0]] = TensorProto.UINT8
        if not (places := _PLACES.get(node.op_type)) or types.get(node.input[places[0]]) != TensorProto.INT8:
            continue
        if node.op_type == "DynamicQuantizeMatMul" or TensorProto.UINT8 in map(types.get, node.input):
            node.input.extend([""] * (places[1] + 1 - len(node.input)))
            for place in places:
                node.input[place] = _shifted(graph, node.input[place], f"{node.output[0]}/unsigned{place}")


def _shifted(graph: onnx.GraphProto, signed: str, name: str) -> str:
    """Compute a uint8 tensor that is 128 more than an int8 one, or than an absent zero point."""
    wide, shift, total = (f"{name}/{part}" for part in ("wide", "shift", "total"))
    graph.initializer.append(numpy_helper.from_array(np.array(128, np.int32), shift))
    if signed:
        graph.node.append(helper.make_node("Cast", [signed], [wide], to=TensorProto.INT32))
        graph.node.append(helper.make_node("Add", [wide, shift], [total]))
    graph.node.append(helper.make_node("Cast", [total if signed else shift], [name], to=TensorProto.UINT8))
    return name
