import numpy as np

from support import noise
from support.reproducers import case

QUANTIZED = "q = QuantizeLinear (a, s, z)  d = DequantizeLinear (q, s, z)  w = DequantizeLinear (codes, s)"
FORM = {"s": np.float32(1 / 32), "z": np.uint8(128), "codes": (20 * noise(8, 8)).astype(np.int8)}
CASES = {
    "int8-propagation": lambda: case(
        "float[8,8] a",
        QUANTIZED + " c = Clip (d, low, high)  y = MatMul (c, w)",
        a=(8, 8),
        low=np.float32(-0.11),
        high=np.float32(0.3),
        **FORM,
    ),
    "pointwise-convolution-made-product": lambda: case(
        "float[2,4,4,4] x",
        "w = DequantizeLinear (codes, s)  c = Conv (x, w)  y = Transpose <perm = [0, 3, 2, 1]> (c)",
        x=(2, 4, 4, 4),
        codes=(20 * noise(4, 4, 1, 1)).astype(np.int8),
        s=FORM["s"],
    ),
    "small-int8-layers-joined": lambda: case(
        "float[3,8] x",
        f"""a = MatMul (x, v) {QUANTIZED} u = DequantizeLinear <axis = 1> (codes, each)  p = MatMul (d, u)
        r = QuantizeLinear (p, wide, z)  y = DequantizeLinear (r, wide, z)""",
        x=(3, 8),
        v=(8, 8),
        each=np.abs(noise(8)) / 50,
        wide=np.float32(0.0771),
        **FORM,
    ),
    "quantizer-overruns-thin-image": lambda: case(
        "float[n,1,h,k] x",
        f"a = ConvTranspose <strides = [2, 1]> (x, v) {QUANTIZED} y = Identity (d)",
        x=(6, 1, 64, 1),
        v=(1, 1, 2, 1),
        **FORM,
    ),
    "quantizer-fused-into-reduction": lambda: case(
        "float[4,2,4,8] x",
        f"a = ReduceMax <keepdims = 0> (x, second) {QUANTIZED} y = MatMul (d, w)",
        x=(4, 2, 4, 8),
        second=[1],
        **FORM,
    ),
}
