"""When two tensors count as the same."""

import numpy as np

from graphferry._verify._tolerance import Tolerance
from graphferry._verify.verdict import Comparison
from graphferry.graph import Array, ElementType, Tensor

_FILLER = 1e9  # Masked places hold such values, which would hide every error if they set the scale.
_MASK = -9e3  # So do -10,000 and -65,504, where they stand far from all other values.
_GAP = 5  # Values that lie this many empty powers of two below the others are a part of their own.
_FEW, _MANY = 4, 64
_TINY = float(np.finfo(np.float32).tiny)


def compare(name: str, expected: Array, got: Array, tolerance: Tolerance) -> Comparison:
    """Integers, booleans and strings must be equal, and floats close. NaN matches only NaN."""
    wanted, found = Tensor.of(expected), Tensor.of(got)
    if (found.type, found.shape) != (wanted.type, wanted.shape):
        return Comparison(name, f"it is {found}, not {wanted}")
    if wanted.type is ElementType.STRING:
        return Comparison(name, _unequal(expected, got))
    a, b = _wide(expected), _wide(got)
    finite = np.isfinite(a) & np.isfinite(b)
    if count := np.count_nonzero(~finite & (a != b) & ~(np.isnan(a) & np.isnan(b))):
        return Comparison(name, f"NaN or infinity on one side only, in {count} of {a.size} values")
    a, b = np.where(finite, a, 0), np.where(finite, b, 0)
    is_code = tolerance.precision == "quantized" and wanted.type.is_integer and wanted.type.bits <= 8
    with np.errstate(all="ignore"):
        errors, sizes = np.abs(a - b), np.abs(a)
        ordinary = sizes < _FILLER if tolerance.is_given else _ordinary(a)
        scales = np.maximum(sizes, sizes[ordinary].max(initial=_TINY))
        relative = float((errors / scales).max(initial=0))
        is_close = (errors <= np.maximum(tolerance.relative * scales, tolerance.absolute)).all()
        cosine = _cosine(a[ordinary], b[ordinary])
    if expected.dtype.kind in "biu" and not is_code:
        problem = _unequal(expected, got)
    elif not is_close:
        problem = f"its relative error is {relative:.3g}"
    elif tolerance.is_given or tolerance.is_lossy:
        problem = ""
    else:  # In half precision a few values can be far off by chance. Inner tensors then tell.
        problem = _wrong_part(a, b, tolerance, _FEW if tolerance.precision == "float32" else _MANY)
    return Comparison(name, problem, float(errors.max(initial=0)), relative, cosine)


def compare_stretch(
    name: str, expected: Array, got: Array, tolerance: Tolerance, *, step: float, is_output: bool
) -> Comparison:
    """Compare by the root mean square, which the rare value that rounds the other way hardly moves.

    Codes, and values made from them, may each be one `step` off.
    """
    a, b = _wide(expected), _wide(got)
    with np.errstate(all="ignore"):
        counted = _ordinary(a)
        if count := np.count_nonzero(counted & ~np.isfinite(b)):
            return Comparison(name, f"NaN or infinity on one side only, in {count} of {a.size} values")
        a, b = np.where(counted, a, 0), np.where(counted, b, 0)
        if expected.dtype.kind in "iu" and a.size:  # A zero point is no part of the signal.
            a, b = a - a.mean(), b - a.mean()
        errors, top = np.abs(a - b), float(np.abs(a).max(initial=_TINY))
        largest = float(errors.max(initial=0))
        excess = np.maximum(errors - max(1.01 * step, tolerance.absolute), 0)
        share = float(np.linalg.norm(excess) / max(float(np.linalg.norm(a)), _TINY))
        problem = f"from the source's values, its root mean square error is {share:.3g} of its own size"
        if share <= tolerance.relative:
            problem = _wrong_part(a, b, tolerance, _FEW) if is_output and not step else ""
        return Comparison(name, problem, largest, largest / top, _cosine(a, b))


def compare_kinds(name: str, expected: Array, got: Array) -> Comparison:
    """For a random result, even whose dims may differ from run to run."""
    wanted, found = Tensor.of(expected), Tensor.of(got)
    is_alike = found.type is wanted.type and got.ndim == expected.ndim
    return Comparison(name, "" if is_alike else f"it is {found}, not like {wanted}")


def is_blunt(expected: Array) -> bool:
    """Whether an output could hide a fault: it holds decisions, or half of it is saturated or tiny."""
    if expected.dtype.kind in "biuOU":
        return True
    a = _wide(expected)
    sizes = np.abs(a[_ordinary(a)])
    top = sizes.max(initial=0)
    return bool(2 * np.count_nonzero((sizes <= 0.01 * top) | (sizes >= 0.99 * top)) >= sizes.size)


def _wide(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _ordinary(a: Array) -> Array:
    """Where the values are results, and not what a mask has left."""
    ordinary: Array = np.abs(a) < _FILLER
    if a.dtype.kind == "f" and (lowest := a.min(initial=0, where=ordinary)) < _MASK:
        rest: Array = ordinary & (a > 0.99 * lowest)
        if 0 < np.abs(a).max(initial=0, where=rest) < -0.01 * lowest:
            return rest
    return ordinary


def _wrong_part(a: Array, b: Array, tolerance: Tolerance, least: int) -> str:
    """Name a part of which a quarter, and `least` values or more, are far off on the part's own scale.

    A part is a slice along any axis, or all values below a wide gap in magnitude.
    """
    ordinary = _ordinary(a)
    sizes, errors = np.where(ordinary, np.abs(a), 0), np.where(ordinary, np.abs(a - b), 0)
    # A part that is small because large terms cancel has the rounding errors of those terms.
    floor = max(tolerance.absolute, tolerance.relative / 50 * sizes.max(initial=0))
    if np.count_nonzero(errors > floor) < least:
        return ""
    share = max(10 * tolerance.relative, 0.01)

    def is_wrong(sizes: Array, errors: Array) -> Array:
        """For parts that are rows."""
        limits = np.maximum(share * sizes.mean(axis=1, keepdims=True), floor)
        return np.asarray(np.count_nonzero(errors > limits, axis=1) >= max(least, sizes.shape[1] / 4))

    for axis in (axis for axis in reversed(range(a.ndim)) if a.shape[axis] > 1):
        wrong = is_wrong(*(np.moveaxis(x, axis, 0).reshape(a.shape[axis], -1) for x in (sizes, errors)))
        if wrong.any():
            which = f"{np.count_nonzero(wrong)} of its {wrong.size} slices along axis {axis}"
            return f"{which} differ on their own scale, first at index {wrong.argmax()}"
    powers = np.unique(np.frexp(sizes[sizes > 0])[1])
    for power in powers[:-1][np.diff(powers) > _GAP][-1:]:
        small = ordinary & (sizes < 2.0**power)
        if is_wrong(sizes[small][None], errors[small][None]).any():
            return f"its values below {2.0**power:.3g} differ on their own scale"
    return ""


def _unequal(expected: Array, got: Array) -> str:
    count = np.count_nonzero(expected != got)
    return f"{count} of {expected.size} values differ" if count else ""


def _cosine(a: Array, b: Array) -> float | None:
    norms = float(np.linalg.norm(a) * np.linalg.norm(b))
    return float(np.vdot(a, b).real) / norms if 0 < norms < np.inf else None
