import numpy as np

from support.reproducers import case

CASES = {
    "arithmetic-fused-into-attention": lambda: case(
        "float[4,8] q, float[8,4] k, float[4,8] v",
        "s = MatMul (q, k)  p = Softmax (s)  a = MatMul (p, v)  y = Mish (a)",
        q=(4, 8),
        k=(8, 4),
        v=(4, 8),
    ),
    "products-through-one-column": lambda: case(
        "float[2,4] x", "a = MatMul (x, u)  y = MatMul (a, v)", x=(2, 4), u=(4, 1), v=(1, 1)
    ),
    "strides-moved-to-split": lambda: case(
        "float[n,4,5,6] x",
        "a, b = Split <axis = 1, num_outputs = 2> (x)  r = Relu (a)  y = Conv <strides = [2, 2]> (r, w)",
        x=(2, 4, 5, 6),
        w=(3, 2, 1, 1),
    ),
    "one-channel-to-one-column": lambda: case(
        "float[2,1,6,w] x", "y = Conv <strides = [1, 2]> (x, k)", x=(2, 1, 6, 4), k=(3, 1, 3, 3)
    ),
    "factor-folded-into-vector": lambda: case(
        "float[4,4] x", "p = MatMul (x, u)  y = Mul (p, v)", x=(4, 4), u=(4,), v=np.float32([1, 2, 3, 4])
    ),
    "prelu-swaps-operands": lambda: case(
        "float[n,4] x, float[n,4] k", "slope = Exp (k)  y = PRelu (x, slope)", x=(3, 4), k=(3, 4)
    ),
    "transpose-empties-axis": lambda: case(
        "float[n,m,1] x", "y = Transpose <perm = [2, 0, 1]> (x)", x=(0, 5, 1)
    ),
    "arithmetic-fused-into-attention-op": lambda: case(
        "float[1,2,8,8] x",
        "k = Transpose <perm = [0, 1, 3, 2]> (x)  s = MatMul (x, k)  p = Softmax (s)"
        "  a = MatMul (p, x)  y = Mish (a)",
        x=(1, 2, 8, 8),
    ),
}
