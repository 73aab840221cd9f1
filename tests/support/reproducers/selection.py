"""Faults in sorting, sampling, bits and recurrent layers."""

import numpy as np

from support import noise
from support.reproducers import case

# The device orders fused ops anew each time that it compiles, so one copy would often be right.
CLASSIFIED = " ".join(
    f"a{k} = Add (x, k{k})  p{k} = IsInf (a{k})  q{k} = IsNaN (a{k})  r{k} = Less (a{k}, k{k})"
    for k in range(16)
)
CASES = {
    "top-k-of-none": lambda: case("float[n,m] x, int64[1] k", "y, places = TopK (x, k)", x=(20, 5), k=[0]),
    "box-limit-crashes": lambda: case(
        "float[1,2,4] boxes, float[1,3,2] scores",
        "y = NonMaxSuppression (boxes, scores, most)",
        boxes=np.float32([[[0, 0, 1, 1], [2, 2, 3, 3]]]),
        scores=np.abs(noise(1, 3, 2)),
        most=[2**63 - 1],
    ),
    "uint32-shifted-as-int32": lambda: case(
        "uint32[1] x",
        'y = BitShift <direction = "RIGHT"> (x, k)',
        x=np.uint32([2**31 + 16]),
        k=np.uint32(4),
    ),
    "uint16-inverted-as-int32": lambda: case(
        "uint16[2] x",
        "n = BitwiseNot (x)  y = Cast <to = 6> (n)",
        [np.int32([65534, 0])],
        x=np.uint16([1, 65535]),
    ),
    "random-nodes-draw-alike": lambda: case(
        "float[4] x",
        "a = RandomUniformLike (x)  b = RandomUniformLike (x)  y = Equal (a, b)",
        [np.zeros(4, bool)],
        x=(4,),
    ),
    "state-fixes-batch": lambda: case(
        "float[3,n,4] x",
        'y = GRU <hidden_size = 5> (x, w, r, "", "", h)',
        x=(3, 2, 4),
        h=(1, 2, 5),
        w=(1, 15, 4),
        r=(1, 15, 5),
    ),
    "unique-misorders": lambda: case(
        "float[5] x",
        "y = Unique <sorted = 0> (x)",
        x=np.float32([2, 0, 2, 1, 0]),
    ),
    "empty-region-is-nan": lambda: case(
        "float[1,1,4,4] x, float[1,4] boxes",
        "y = RoiAlign (x, boxes, first)",
        x=(1, 1, 4, 4),
        boxes=np.float32([[1, 1, 1, 1]]),
        first=[0],
    ),
    "classifier-spoils-operand": lambda: case(
        "float[64] x",
        CLASSIFIED + f" y = Concat <axis = 0> ({', '.join(f'p{k}, q{k}, r{k}' for k in range(16))})",
        x=np.append(noise(61), np.float32([np.inf, -np.inf, np.nan])),
        **{f"k{k}": np.float32(k + 1) for k in range(16)},
    ),
}
