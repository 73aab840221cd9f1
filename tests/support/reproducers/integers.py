import numpy as np

from support.reproducers import case

CASES = {
    "cast-keeps-high-bits": lambda: case(
        "int32[2] x", "narrow = Cast <to = 5> (x)  y = Cast <to = 6> (narrow)", x=np.int32([70000, -40000])
    ),
    "cast-to-bool-does-not-load": lambda: case(
        "int64[4] x", "a, b = Split <num_outputs = 2> (x)  y = Cast <to = 9> (a)", x=[0, 3, 1, 0]
    ),
    "cast-from-bool-dropped": lambda: case(
        "uint8[3] x",
        "m = Less (x, other)  c = Cast <to = 2> (m)  y = Where (m, c, other)",
        x=np.uint8([1, 9, 200]),
        other=np.uint8(9),
    ),
    "abs-of-sizes-dropped": lambda: case(
        "float[h,w] x",
        "a = Shape <end = 1> (x)  b = Shape <start = 1> (x)  d = Sub (a, b)  y = Abs (d)",
        x=(2, 5),
    ),
}
