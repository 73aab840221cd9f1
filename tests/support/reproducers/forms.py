import numpy as np

from support.reproducers import case

CASES = {
    "half-cast-does-not-round": lambda: case(
        "float[2] x", "h = Cast <to = 10> (x)  y = Cast <to = 1> (h)", x=np.float32([1000.1, 2049])
    ),
    "resize-skips-kept-size": lambda: case(
        "float[1,1,h,w] x",
        'y = Resize <mode = "linear"> (x, "", s)',
        x=(1, 1, 5, 21),
        s=np.float32([1, 1, 1.1, 1.1]),
    ),
    "weights-of-free-shape": lambda: case(
        "float[1,2,5,5] x, float[1,2,a,b] w", "y = Conv (x, w)", x=(1, 2, 5, 5), w=(1, 2, 2, 3)
    ),
    "resize-of-constant-fails": lambda: case(
        "float[1,1,6] x",
        's = Shape (x)  y = Resize <mode = "linear"> (table, "", "", s)',
        x=(1, 1, 6),
        table=(1, 1, 4),
    ),
    "backward-slice-bound": lambda: case(
        "float[1,1,h,4] x",
        'a = Slice (x, last, first, axis, step)  y = Resize (a, "", s)',
        x=(1, 1, 7, 4),
        last=[-1],
        first=[-(2**63) + 1],
        axis=[2],
        step=[-2],
        s=np.float32([1, 1, 2, 2]),
    ),
    "slice-bounds-reversed": lambda: case(
        "float[n] x",
        "a = Slice (x, first, many)  y = Slice (a, last, few)",
        x=(5,),
        first=[0],
        many=[200],
        last=[-2],
        few=[99],
    ),
    "float64-input-clamped": lambda: case("double[2] x", "y = Cast <to = 1> (x)", x=np.float64([-np.inf, 1])),
    "range-counts-backwards": lambda: case(
        "int64 x", "y = Range (first, x, step)", x=np.int64(2), first=np.int64(5), step=np.int64(1)
    ),
    "strings-mangled": lambda: case(
        "string[2] x", "y = Tile (x, twice)", x=np.array(["a", "a long string" * 4], object), twice=[2]
    ),
}
