import numpy as np

from support.reproducers import case


def attention(scaled, last):
    nodes = f"s = MatMul (q, k)  t = {scaled}  p = Softmax (t)  a = MatMul (p, v)  y = {last}"
    factor = np.full((1, 1, 1), -0.3, np.float32)
    return case(
        "float[4,8] q, float[8,4] k, float[4,8] v", nodes, q=(4, 8), k=(8, 4), v=(4, 8), factor=factor
    )


CASES = {
    "arithmetic-fused-into-attention": lambda: attention("Identity (s)", "Mish (a)"),
    "attention-scores-broadcast": lambda: attention("Mul (s, factor)", "Identity (a)"),
    "prelu-swaps-operands": lambda: case(
        "float[n,4] x, float[n,4] k", "slope = Exp (k)  y = PRelu (x, slope)", x=(3, 4), k=(3, 4)
    ),
    "transpose-empties-axis": lambda: case(
        "float[n,m,1] x", "y = Transpose <perm = [2, 0, 1]> (x)", x=(0, 5, 1)
    ),
}
