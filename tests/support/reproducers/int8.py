import numpy as np

from support import noise
from support.reproducers import case

QUANTIZED = "q = QuantizeLinear (a, s, z)  d = DequantizeLinear (q, s, z)  w = DequantizeLinear (codes, s)"
FORM = {"s": np.float32(1 / 32), "z": np.uint8(128), "codes": (20 * noise(8, 8)).astype(np.int8)}
CASES = {
    "int8-propagation": lambda: case("float[8] a", QUANTIZED + " y = MatMul (d, w)", a=(8,), **FORM),
    "fake-quantize-moved": lambda: case(
        "float[8,8,8,8] x",
        f"a = ReduceSum <keepdims = 0> (x, first) {QUANTIZED} y = MatMul (d, w)",
        x=(8, 8, 8, 8),
        first=[0],
        **FORM,
    ),
}
