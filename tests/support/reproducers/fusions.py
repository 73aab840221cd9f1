import numpy as np

from support import noise
from support.reproducers import case

RIM = [0, 0, 1, 1] * 2
CASES = {
    "number-loses-axes": lambda: case(
        "float[4] x", "i = ArgMin <keepdims = 0> (x)  y = Add (i, five)", x=(4,), five=[5]
    ),
    "transpose-reads-moved-memory": lambda: case(
        "float[1,6,6,16] x",
        "n = Neg (x)  t = Transpose <perm = [0, 3, 1, 2]> (n)  c = Conv (t, w)  j = Concat <axis = 0> (n, x)"
        "  peak = ReduceMax (j)  y = Add (c, peak)",
        x=(1, 6, 6, 16),
        w=(16, 16, 1, 1),
    ),
    "filled-tensor-never-empty": lambda: case(
        "float[n,2] x, float k",
        "s = Shape (x)  z = ConstantOfShape (s)  y = Add (z, k)",
        x=(0, 2),
        k=np.float32(3),
    ),
    "pad-merged-into-convolution": lambda: case(
        "float[n,2,h,6] x",
        'a = Pad (x, p)  y = Conv <auto_pad = "SAME_UPPER"> (a, w)',
        x=(1, 2, 6, 6),
        p=RIM,
        w=(2, 2, 3, 3),
    ),
    "pad-merged-into-transposed-convolution": lambda: case(
        "float[1,2,5,5] x",
        "a = Pad (x, p)  y = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1]> (a, w)",
        x=(1, 2, 5, 5),
        p=RIM,
        w=(2, 2, 3, 3),
    ),
    "factor-folded-into-kernel": lambda: case(
        "float[1,4,3,3] x",
        "a = Mul (x, v)  y = Conv <pads = [1, 1, 1, 1]> (a, w)",
        x=(1, 4, 3, 3),
        v=(3,),
        w=(4, 4, 3, 3),
    ),
    "activation-moved-before-maxpool": lambda: case(
        "float[2,4,8,8] x",
        "a = Conv (x, w)  p = MaxPool <kernel_shape = [2, 2]> (a)  y = Abs (p)",
        x=(2, 4, 8, 8),
        w=(4, 4, 1, 1),
    ),
    "broadcast-sum-fused-into-convolution": lambda: case(
        "float[n,4,5,5] x",
        "t = Tanh (x)  m = ReduceMean (t, first)  c = Conv (x, w, b)  y = Add (m, c)",
        x=(3, 4, 5, 5),
        first=[0],
        w=(4, 4, 1, 1),
        b=(4,),
    ),
    "prelu-fused-into-matmul": lambda: case(
        "float[2,4,4,4,4] x",
        "p = MatMul (x, w)  y = PRelu (p, v)",
        x=(2, 4, 4, 4, 4),
        w=(4, 4),
        v=(4, 1, 1, 1),
    ),
    "scales-read-along-columns": lambda: case(
        "float[3,64] x",
        "w = DequantizeLinear <axis = 0> (q, s)  y = MatMul (x, w)",
        x=(3, 64),
        q=(20 * noise(64, 64)).astype(np.int8),
        s=np.abs(noise(64)) / 50,
    ),
    "odd-groups-of-4-bits": lambda: case(
        "float[3,100] x",
        "c = Cast <to = 21> (q)  w = DequantizeLinear <axis = 0, block_size = 25> (c, s)  y = MatMul (x, w)",
        x=(3, 100),
        q=(np.abs(4 * noise(100, 64)) % 16).astype(np.uint8),
        s=np.abs(noise(4, 64)) / 50,
    ),
    "channel-op-fused-into-matmul": lambda: case(
        "float[n,4,6,8] x",
        "p = MatMul (x, w)  a = Relu (p)  y = Mul (a, v)",
        x=(2, 4, 6, 8),
        w=(8, 4),
        v=(4, 1, 1),
    ),
    "column-op-fused-into-matmul": lambda: case(
        "float[2,3,4,4,4] x", "p = MatMul (x, x)  a = Relu (p)  y = Add (a, v)", x=(2, 3, 4, 4, 4), v=(4,)
    ),
    "channel-op-fused-into-reduction": lambda: case(
        "float[n,4,4] x", "s = ReduceL1 (x, last)  y = Mul (s, v)", x=(4, 4, 4), last=[2], v=(4, 1)
    ),
    "reduction-fused-as-normalization": lambda: case(
        "float[4,4,4] x",
        "e = Exp (x)  s = ReduceSum <keepdims = 0> (e, last)  y = Div (e, s)",
        x=(4, 4, 4),
        last=[2],
    ),
    "arithmetic-fused-into-integer-reduction": lambda: case(
        "int64[2,3,4] x",
        "r = ReduceProd (x, axes)  y = Sub (r, one)",
        x=(5 * noise(2, 3, 4)).astype(np.int64),
        axes=[1],
        one=1,
    ),
    "abs-moved-into-concat": lambda: case(
        "float[9] x", "n = Neg (x)  c = Concat <axis = 0> (x, n)  a = Abs (c)  y = Add (a, c)", x=(9,)
    ),
    "slice-dropped-before-gather": lambda: case(
        "float[4,5] x",
        "s = Slice (x, first, last, first)  i = ArgMax <axis = 1> (s)  y = GatherElements <axis = 1> (s, i)",
        x=(4, 5),
        first=[0],
        last=[-1],
    ),
    "unsqueeze-dropped-with-gather": lambda: case(
        "float[n,m,4] x", "u = Unsqueeze (x, first)  y = Gather (u, first)", x=(2, 5, 4), first=[0]
    ),
}
