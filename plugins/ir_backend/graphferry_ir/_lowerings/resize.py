"""Resize, in the forms that Interpolate defines as ONNX does. The rest decomposes into gathers."""

from graphferry.errors import Unsupported
from graphferry.graph import Dim, ElementType, Value
from graphferry.opset import Lowerings, Target, normal_axes

lowers = Lowerings()

_MODES = {"nearest": "nearest", "linear": "linear_onnx", "cubic": "cubic"}
_COORDINATES = ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn")
_ROUNDINGS = ("ceil", "floor", "round_prefer_ceil", "round_prefer_floor")


def _is_short_fraction(old: Dim, new: Dim, scale: float | None) -> bool:
    """Whether the scale of an axis is a multiple of 1/64, which a float holds exactly."""
    if scale is not None:
        return scale * 64 % 1 == 0
    return old != 0 and isinstance(ratio := new * 64 // old, int) and ratio * old == new * 64


def _check_axis(number: int, old: Dim, new: Dim, scale: float | None, *, rounds: bool) -> None:
    if number < 2 and (old != new or scale not in (None, 1)):
        raise Unsupported("Interpolate resizes only the spatial axes")
    if rounds and not _is_short_fraction(old, new, scale):
        raise Unsupported("Interpolate may round a coordinate that lies halfway to the wrong side")


@lowers("Resize")
def resize(
    ir: Target,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    axes: tuple[int, ...] | None,
    coordinate_transformation_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    mode: str,
    nearest_mode: str,
) -> Value:
    if (
        mode not in _MODES
        or coordinate_transformation_mode not in _COORDINATES
        or nearest_mode not in _ROUNDINGS
    ):
        raise Unsupported("Interpolate lacks one of its modes")
    if mode == "nearest" and coordinate_transformation_mode == "align_corners":
        raise Unsupported("Interpolate may miss a coordinate that is a whole number")
    if exclude_outside and mode == "cubic":
        raise Unsupported("Interpolate cannot exclude the samples outside")
    if not x.type.is_float and (mode != "nearest" or x.type not in (ElementType.INT8, ElementType.UINT8)):
        raise Unsupported(f"Interpolate is not exact for {x.type}")
    target = sizes if sizes and sizes.fact.shape != (0,) else scales
    numbers = normal_axes(axes or range(x.rank), x.rank)
    spatial = [k for k, number in enumerate(numbers) if number > 1]
    if target is None or not spatial or x.rank > (4 if mode == "cubic" else 5):
        raise Unsupported(f"Interpolate does not serve inputs of rank {x.rank}")
    factors = None if target is sizes else target.array()
    shape, rounds = ir.node.outputs[0].shape, mode == "nearest" and "round" in nearest_mode
    for k, number in enumerate(numbers):
        scale = None if factors is None else factors.item(k)
        _check_axis(number, x.shape[number], shape[number], scale, rounds=rounds)
    spatial.sort(key=numbers.__getitem__)
    return ir.Interpolate(
        x,
        ir.op.Gather(target, spatial),
        [numbers[k] for k in spatial],
        mode=_MODES[mode],
        shape_calculation_mode="sizes" if target is sizes else "scales",
        coordinate_transformation_mode=coordinate_transformation_mode,
        nearest_mode=nearest_mode,
        antialias=False,
        pads_begin=[0] * x.rank,
        pads_end=[0] * x.rank,
        cube_coeff=cubic_coeff_a,
    )
