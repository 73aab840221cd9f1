"""The constants in the .bin file. Large ones stay there."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from graphferry.errors import InvalidModelError
from graphferry.graph import ElementType, FileRange, Tensor, Value
from graphferry.opset import Builder
from graphferry.sidefiles import SideFiles
from graphferry_ir._read.attributes import element_type, shape_of

_SMALL = 512  # Bytes. Rules read shapes and axes again and again, so those are loaded at once.
_MAX_SPAN = 1 << 48  # NumPy refuses even an empty array whose other dims overflow.
_ODD_WIDTHS = {"bin": 1, "u1": 1, "u3": 3, "u6": 6}
# The numbers that the codes of NormalFloat4 stand for.
_NF4 = (
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635,
    -0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725,
    0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941, 0.7229568362236023,
    1.0,
)  # fmt: skip


class Weights:
    """Makes the constants of one model. Layers that share their bytes share a tensor."""

    def __init__(self, model: Path) -> None:
        self._files, self._name = SideFiles(model), model.with_suffix(".bin").name
        self._tensors: dict[tuple[ElementType, tuple[int, ...], int], Tensor] = {}

    @property
    def paths(self) -> list[Path]:
        return self._files.paths

    def constant(self, op: Builder, data: Mapping[str, str]) -> Value:
        """The value of a Const layer. The types that ONNX lacks are decoded by ops."""
        try:
            spelling, dims = data["element_type"].strip().lower(), shape_of(data["shape"])
            offset, size = int(data["offset"]), int(data["size"])
        except (KeyError, ValueError):
            raise InvalidModelError("it needs an element_type, a shape, an offset and a size") from None
        shape = tuple(dim for dim in dims or () if isinstance(dim, int))
        if shape != dims or math.prod(filter(None, shape)) > _MAX_SPAN:
            raise InvalidModelError(f"a constant cannot have the shape {data['shape']!r:.60}")
        if spelling == "nf4":
            codes = op.constant(self._tensor(ElementType.UINT4, shape, offset, size))
            return op.Gather(op.constant(_NF4), op.Cast(codes, to=ElementType.INT32))
        if bits := _ODD_WIDTHS.get(spelling):
            packed = self._tensor(ElementType.UINT8, (-(-math.prod(shape) * bits // 8),), offset, size)
            return _unpacked(op, packed, bits, shape)
        return op.constant(self._tensor(element_type(spelling), shape, offset, size))

    def _tensor(self, type: ElementType, shape: tuple[int, ...], offset: int, size: int) -> Tensor:
        needed = type.nbytes(math.prod(shape)) if type.bits else size
        if size < needed:
            raise InvalidModelError(f"its size is {size} bytes, but {type}{list(shape)} takes {needed}")
        if not math.prod(shape):
            return Tensor.of(np.empty(shape, type.dtype))
        if (key := (type, shape, offset)) not in self._tensors:
            place = self._files.locate(self._name, offset, needed)
            if type is ElementType.STRING:
                self._tensors[key] = _strings(shape, place)
            elif needed <= _SMALL:
                self._tensors[key] = Tensor.from_bytes(type, shape, place.read())
            else:
                self._tensors[key] = Tensor(type, shape, place)
        return self._tensors[key]


def _unpacked(op: Builder, packed: Tensor, bits: int, shape: tuple[int, ...]) -> Value:
    """Codes as uint8. Single bits run from the top of each byte, and wider codes from the bottom."""
    group = math.lcm(bits, 8) // 8
    rows = op.Reshape(op.Pad(packed, [0, -packed.size % group]), [-1, group])
    words = op.ReduceSum(
        op.Mul(op.Cast(rows, to=ElementType.INT32), 256 ** np.arange(group, dtype=np.int32)), [1]
    )
    units = 2 ** np.arange(0, 8 * group, bits, dtype=np.int32)
    codes = op.Mod(op.Div(words, units[::-1] if bits == 1 else units), np.int32(2**bits))
    flat = op.Slice(op.Reshape(op.Cast(codes, to=ElementType.UINT8), [-1]), [0], [math.prod(shape)])
    return op.Reshape(flat, shape, allowzero=1)


def _strings(shape: tuple[int, ...], place: FileRange) -> Tensor:
    """The count, the offsets of the starts and of the end, then the text."""
    count, data = math.prod(shape), place.read()
    start = 4 * (count + 2)
    table = np.frombuffer(data, "<i4", count + 2).tolist() if start <= len(data) else [-1, 0]
    ends = table[1:]
    if table[0] != count or ends != sorted(ends) or ends[0] < 0 or start + ends[-1] > len(data):
        raise InvalidModelError(f"its bytes do not hold {count} strings")
    texts = [
        data[start + a : start + b].decode("utf-8", "surrogateescape") for a, b in itertools.pairwise(ends)
    ]
    return Tensor(ElementType.STRING, shape, np.array(texts, object).reshape(shape))
