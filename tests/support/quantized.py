"""Operands for quantized ops, and a look at the kernels that the runtime chose."""

import numpy as np

from support import core


def codes(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def scales(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(0.01, 0.1, shape).astype(np.float32)


def _type_of(node, operand):
    return node.get_input_element_type(operand).get_type_name()


def kernels(xml):
    """The kind of each product that is executed, with the types of its first two operands.

    Some processors take signed activations as they are; they are given as u8 all the same.
    """
    compiled = core().compile_model(xml, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return [
        (kind, _type_of(node, 0).replace("i8", "u8"), _type_of(node, 1))
        for node in compiled.get_runtime_model().get_ordered_ops()
        if (kind := node.get_rt_info()["layerType"].astype(str)) in ("Convolution", "FullyConnected")
    ]
