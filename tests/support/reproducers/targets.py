"""Faults of float16, of ARM, of the GPU device and of older releases."""

import numpy as np

from support import noise
from support.reproducers import case

CASES = {
    "squares-overflow-float16": lambda: case(
        "float[2,64] x",
        "q = Mul (x, x)  m = ReduceMean (q, last)  r = Sqrt (m)  y = Div (x, r)",
        x=noise(2, 64) * 500,
        last=[1],
    ),
    "sums-overflow-float16": lambda: case(
        "float[2,512] x", "s = ReduceSum (x, last)  y = Div (x, s)", x=noise(2, 512) + 300, last=[1]
    ),
    "codes-overflow-float16": lambda: case(
        "uint8[2,64] x, int8[64,4] w",
        "p = MatMulInteger (x, w)  f = Cast <to = 1> (p)  y = Mul (f, scale)",
        x=np.full((2, 64), 200, np.uint8),
        w=np.full((64, 4), 50, np.int8),
        scale=np.float32(2**-13),
    ),
    "integers-rounded-to-float16": lambda: case(
        "int32[3] x",
        "f = Cast <to = 1> (x)  c = Concat <axis = 0> (f, f)  y = Sin (c)",
        x=np.int32([2049, 2051, 4098]),
    ),
    "constants-beyond-float16": lambda: case(
        "float[2] x", "m = Max (x, floor)  y = Log (m)", x=np.float32([0, 1]), floor=np.float32(1e-10)
    ),
    "inputs-compared-in-float16": lambda: case(
        "float[2] x", "y = Less (x, limit)", x=np.float32([5000.5, 1e5]), limit=np.float32([5001, 2e5])
    ),
    "top-k-reads-integers-as-floats": lambda: case(
        "int32[2,3] x", "y = ArgMax <axis = 1> (x)", x=np.int32([[-5, -1, -9], [-1, 70001, 2]])
    ),
    "slice-end-taken-as-size": lambda: case(
        "float[n,512,256] x", "y = Slice (x, first, far)", x=(1, 512, 256), first=[0], far=[10**9]
    ),
    "dynamic-fourier-transform": lambda: case("float[n,8,1] x", "y = DFT <onesided = 1> (x)", x=(2, 8, 1)),
    "broadcast-to-five-axes": lambda: case(
        "float[1,1,2,3] x, float[4] s",
        'y = Resize <mode = "linear"> (x, "", s)',
        x=(1, 1, 2, 3),
        s=np.float32([1, 1, 2, 2]),
    ),
    "extreme-of-concat-made-elementwise": lambda: case(
        "float[4] x, float[1] k",
        "c = Concat <axis = 0> (x, k)  m = ReduceMax <keepdims = 0> (c, first)  y = Sub (c, m)",
        x=(4,),
        k=(1,),
        first=[0],
    ),
    "attention-mask-not-broadcast": lambda: case(
        "float[1,2,3,4] x, float[1,1,1,3] mask",
        "k = Transpose <perm = [0, 1, 3, 2]> (x)  p = MatMul (x, k)  s = Add (p, mask)"
        "  w = Softmax (s)  y = MatMul (w, x)",
        x=(1, 2, 3, 4),
        mask=(1, 1, 1, 3),
    ),
    "cast-to-8-bits-saturates": lambda: case(
        "int32[4] x", "y = Cast <to = 3> (x)", x=np.int32([-129, 300, 5, 2**24 + 1])
    ),
    "recurrent-weights-not-constant": lambda: case(
        "float[3,2,4] x, float[1,15,4] w",
        "y = GRU <hidden_size = 5> (x, w, r)",
        x=(3, 2, 4),
        w=(1, 15, 4),
        r=(1, 15, 5),
    ),
    "where-rounds-integers": lambda: case(
        "int32[2] x, int32[2] k",
        "m = Mul (k, k)  c = Greater (m, zero)  y = Where (c, x, most)",
        k=np.int32([1, 0]),
        zero=np.int32(0),
        x=np.int32([2**24 + 1, 0]),
        most=np.int32(2**31 - 5),
    ),
    "top-k-reads-k-early": lambda: case(  # It fails by what the memory held, so one copy is often right.
        "float[3,9] x, int64[1] k",
        " ".join(f"k{n} = Add (k, more{n})  v{n}, i{n} = TopK (x, k{n})" for n in range(8))
        + f" y = Concat <axis = 1> ({', '.join(f'i{n}' for n in range(8))})",
        x=(3, 9),
        k=[1],
        **{f"more{n}": [n] for n in range(8)},
    ),
}
