"""When two tensors count as the same."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from graphferry._verify.verdict import Comparison
from graphferry.graph import Array, ElementType, Graph, Tensor

_TOLERANCES = {"float32": 2e-4, "float16": 2e-2, "bfloat16": 5e-2, "quantized": 2e-1}
# A value that rounds the other way at one of these moves by a whole step, and later ops carry that on.
_QUANTIZING = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QAttention", "QGemm")
_FILLER = 1e9  # Masked places hold such values, which would hide every error if they set the scale.


class Tolerance(NamedTuple):
    precision: str
    relative: float
    absolute: float

    @property
    def is_coarse(self) -> bool:
        return self.precision == "quantized" and self.relative >= _TOLERANCES["quantized"]

    @staticmethod
    def suiting(
        source: Graph, stored: Iterable[ElementType], relative: float | None, absolute: float
    ) -> "Tolerance":
        """By the coarsest arithmetic in the source, or the narrowest float in the converted file."""
        found = {"float32", *map(str, stored)}
        for node in source.walk():
            found.update(str(value.fact.type) for value in node.outputs)
            if node.op_type.startswith(_QUANTIZING) or node.attributes.get("accuracy_level") == 4:
                found.add("quantized")
        precision = max(found & _TOLERANCES.keys(), key=_TOLERANCES.__getitem__)
        return Tolerance(precision, _TOLERANCES[precision] if relative is None else relative, absolute)


def compare(name: str, expected: Array, got: Array, tolerance: Tolerance) -> Comparison:
    """Integers, booleans and strings must be equal, and floats close. NaN matches only NaN."""
    wanted, found = Tensor.of(expected), Tensor.of(got)
    if (found.type, found.shape) != (wanted.type, wanted.shape):
        return Comparison(name, f"it is {found}, not {wanted}")
    if wanted.type is ElementType.STRING:
        return Comparison(name, _unequal(expected, got))
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    a, b = expected.astype(wide).reshape(-1), got.astype(wide).reshape(-1)
    finite = np.isfinite(a) & np.isfinite(b)
    if count := np.count_nonzero(~finite & (a != b) & ~(np.isnan(a) & np.isnan(b))):
        return Comparison(name, f"NaN or infinity on one side only, in {count} of {a.size} values")
    a, b = a[finite], b[finite]
    with np.errstate(all="ignore"):
        errors, sizes = np.abs(a - b), np.abs(a)
        ordinary = sizes < _FILLER
        scales = np.maximum(sizes, sizes[ordinary].max(initial=np.finfo(np.float32).tiny))
        relative = float((errors / scales).max(initial=0))
        is_close = (errors <= np.maximum(tolerance.relative * scales, tolerance.absolute)).all()
        cosine = _cosine(a[ordinary], b[ordinary])
    is_quantized = tolerance.precision == "quantized" and wanted.type.is_integer and wanted.type.bits <= 8
    if expected.dtype.kind in "biu" and not is_quantized:
        problem = _unequal(expected, got)
    else:
        problem = "" if is_close else f"its relative error is {relative:.3g}"
    return Comparison(name, problem, float(errors.max(initial=0)), relative, cosine)


def compare_kinds(name: str, expected: Array, got: Array) -> Comparison:
    """For a random result, even whose dims may differ from run to run."""
    wanted, found = Tensor.of(expected), Tensor.of(got)
    is_alike = found.type is wanted.type and got.ndim == expected.ndim
    return Comparison(name, "" if is_alike else f"it is {found}, not like {wanted}")


def _unequal(expected: Array, got: Array) -> str:
    count = np.count_nonzero(expected != got)
    return f"{count} of {expected.size} values differ" if count else ""


def _cosine(a: Array, b: Array) -> float | None:
    norms = float(np.linalg.norm(a) * np.linalg.norm(b))
    return float(np.vdot(a, b).real) / norms if 0 < norms < np.inf else None
