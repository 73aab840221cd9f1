import numpy as np

from support.reproducers import case

BIG = np.int32([2**24 + 1, 2**30 + 3, 7])
CASES = {
    "empty-layer-skipped": lambda: case(
        "float[n,2] x", "e = Slice (x, one, one, one)  u = Unsqueeze (e, one)  y = Neg (u)", x=(3, 2), one=[1]
    ),
    "integers-reduced-as-floats": lambda: case("int32[3] x", "y = ReduceMax (x)", x=BIG),
    "extreme-starts-finite": lambda: case("float[2] x", "y = ReduceMin (x)", x=np.float32([np.inf] * 2)),
    "narrow-integers-saturate": lambda: case("uint8[2] x", "y = Add (x, x)", x=np.uint8([200, 3])),
    "integers-computed-as-floats": lambda: case(
        "int32[3] x, int32[3] k", "y = Div (x, k)", x=BIG, k=np.int32([1, 1, 2])
    ),
    "integers-selected-as-floats": lambda: case(
        "float[n] x, int32[n] k",
        "c = Less (x, zero)  d = Not (c)  y = Where (d, k, most)",
        x=np.float32([1, -1, 1]),
        k=BIG,
        zero=np.float32(0),
        most=np.int32(2**31 - 5),
    ),
    "quotient-under-whole-number": lambda: case(
        "float[1] x", "q = Div (x, k)  y = Floor (q)", x=np.float32([41]), k=np.float32(41)
    ),
    "quotient-off-tie": lambda: case(
        "float[64] x",
        "q = Div (x, k)  y = Round (q)",
        x=np.arange(0.5, 64, dtype=np.float32) * 41,
        k=np.float32(41),
    ),
    "remainder-at-infinity": lambda: case(
        "float[1] x, float[1] k", "y = Mod <fmod = 1> (x, k)", x=np.float32([3]), k=np.float32([np.inf])
    ),
    "infinite-constant-clamped": lambda: case(
        "float[2] x",
        "d = Cast <to = 11> (x)  y = Equal (d, k)",
        x=np.float32([np.inf, 1]),
        k=np.float64(np.inf),
    ),
    "nan-compares-greater": lambda: case(
        "float[2] x", "y = Greater (x, k)", x=np.float32([np.nan, 1]), k=np.float32(5)
    ),
    "product-fused-as-prelu": lambda: case(
        "float[2,4,3,4] x",
        "high = Relu (x)  n = Neg (x)  r = Relu (n)  m = Neg (r)  low = Mul (m, v)  y = Add (high, low)",
        x=(2, 4, 3, 4),
        v=(4,),
    ),
    "window-inside-padding": lambda: case(
        "float[n,1,4,4] x", "y = Conv <pads = [0, 1, 1, 2]> (x, w, b)", x=(2, 1, 4, 4), w=(1, 1, 1, 1), b=(1,)
    ),
    "empty-product-unwritten": lambda: case("float[3,0] x", "y = MatMul (x, w)", x=(3, 0), w=(0, 4)),
    "rows-not-broadcast": lambda: case("float[n,4] x", "y = MatMul (x, w)", x=(5, 4), w=(3, 4, 6)),
    "tile-unwritten": lambda: case(
        "float[2,3,4,5] x, int64[4] k", "y = Tile (x, k)", x=(2, 3, 4, 5), k=[7, 6, 4, 2]
    ),
    "tile-misplaces-channel": lambda: case(
        "float[n,1,4,3] x",
        "a = AveragePool <kernel_shape = [2, 2]> (x)  y = Tile (a, k)",
        x=(2, 1, 4, 3),
        k=[2, 3, 1, 2],
    ),
    "space-to-depth-bound": lambda: case(
        "float[n,2,h,3] x",
        'a = Pad (x, p)  b = SpaceToDepth <blocksize = 2> (a)  y = Resize (b, "", twice)',
        x=(2, 2, 5, 3),
        p=[0, 0, 0, 1, 0, 0, 1, 0],
        twice=np.float32([1, 1, 2, 2]),
    ),
    "pad-rounds-fill": lambda: case("int32[3] x", "y = Pad (x, p, k)", x=BIG, p=[1, 0], k=BIG[0]),
    "pad-crops-too-far": lambda: case(
        "float[n,3] x", "y = Pad (x, p)", [np.zeros((2, 2), np.float32)], x=(2, 3), p=[0, -4, 0, 3]
    ),
}
