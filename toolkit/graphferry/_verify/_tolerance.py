"""How much error suits a pair of models."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from graphferry.graph import ElementType, Graph
from graphferry.plugin import Outline


class _Limits(NamedTuple):
    output: float
    """The largest error of an output, as a share of its largest value."""
    stretch: float
    """The root mean square error of a tensor that is one product away from the source's values."""


# From the finest to the coarsest.
_LIMITS = {
    "float32": _Limits(2e-4, 5e-4),
    "float16": _Limits(2e-2, 1e-2),
    "bfloat16": _Limits(5e-2, 3e-2),
    "quantized": _Limits(2e-1, 2e-2),
    "int8 weights": _Limits(2e-1, 1e-1),
    "int4 weights": _Limits(8e-1, 4e-1),
}
# A value that rounds the other way at one of these moves by a whole step, and later ops carry that on.
QUANTIZING = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QAttention", "QGemm", "FakeQuantize")


class Tolerance(NamedTuple):
    precision: str
    relative: float
    absolute: float
    is_given: bool = False
    """The caller chose `relative`, so it alone judges."""

    @property
    def is_lossy(self) -> bool:
        """Whether right outputs may be so far off that they show only gross faults."""
        return _LIMITS[self.precision].output > _LIMITS["bfloat16"].output

    @property
    def stretch(self) -> float:
        return _LIMITS[self.precision].stretch

    def computing_in(self, type: ElementType) -> "Tolerance":
        """The tolerance on a device that rounds to a type as it computes."""
        precision = _coarsest({self.precision, "quantized" if type.is_integer else str(type)})
        relative = self.relative if self.is_given else _LIMITS[precision].output
        return self._replace(precision=precision, relative=relative)

    @staticmethod
    def suiting(source: Graph, outline: Outline | None, relative: float | None, atol: float) -> "Tolerance":
        """By the coarsest arithmetic in the source, or the narrowest storage in the converted file."""
        found = {"float32", *map(str, outline.types if outline else ())}
        weights = Counter[ElementType]()
        for node in source.walk():
            found.update(str(value.fact.type) for value in node.outputs)
            if node.op_type.startswith(QUANTIZING) or node.attributes.get("accuracy_level") == 4:
                found.add("quantized")
            if node.op == "Constant" and (tensor := node.outputs[0].fact.value) and len(tensor.shape) > 1:
                weights[tensor.type] += math.prod(tensor.shape)
        if outline:
            found.add(_compression(weights, outline.weights))
        precision = _coarsest(found)
        is_given = relative is not None
        return Tolerance(
            precision, _LIMITS[precision].output if relative is None else relative, atol, is_given
        )


def _coarsest(precisions: set[str]) -> str:
    return [precision for precision in _LIMITS if precision in precisions][-1]


def _compression(source: Mapping[ElementType, int], converted: Mapping[ElementType, int]) -> str:
    """Weights were compressed if floats have gone, and narrow codes have come in their place."""

    def floats(counts: Mapping[ElementType, int]) -> int:
        return sum(count for type, count in counts.items() if type.is_float and type.bits > 8)

    def code_bits(counts: Mapping[ElementType, int], most: int) -> int:
        codes = (type for type in counts if type.bits <= most and type is not ElementType.BOOL)
        return sum(counts[type] * type.bits for type in codes)

    gone, come = floats(source) - floats(converted), code_bits(converted, 8) - code_bits(source, 8)
    if not 0 < gone <= come:
        return ""
    return "int4 weights" if code_bits(converted, 4) > code_bits(source, 4) else "int8 weights"
