"""Ops that sort, select or classify elements, in forms that a device gets wrong."""

from collections.abc import Sequence
from typing import Any

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Lowerings, Target, normal_axis
from graphferry_ir._lowerings.indexing import unique
from graphferry_ir._lowerings.ranking import top_k
from graphferry_ir._lowerings.sampling import roi_align
from graphferry_ir._workarounds._workaround import Workaround, with_fusion_barrier

lowers = Lowerings()

float_bits = Workaround(
    "top-k-reads-integers-as-floats",
    "`TopK` compares the bits of integers as floats, so negative ones are NaN.",
    devices=("CPU",),
    only_on="ARM",
)
early_count = Workaround(
    "top-k-reads-k-early",
    "A `TopK` of a fixed shape often fails if its k is computed at run time.",
    only_on="2022.3",
    fixed_in="2023.3",
)
unique_order = Workaround(
    "unique-misorders", "`Unique` errs when it is not to sort, and has erred on later axes."
)
empty_region = Workaround("empty-region-is-nan", "`RoiAlign` gives NaN for a region with no area.")
spoiled_operand = Workaround(
    "classifier-spoils-operand", "A fused `IsInf` or `IsNaN` can overwrite its operand for the other readers."
)
inverted_half = Workaround("uint16-inverted-as-int32", "`BitwiseNot` sets bits above those of a uint16.")

_OFFSET = 2**23  # Float32 holds the sums, in case a device adds in it.


@lowers("TopK")
@float_bits.lowering
def sort_positive_keys(ir: Target, x: Value, k: Value, **attributes: Any) -> Sequence[Value] | None:
    """Raise the integers above zero, unless some are so large that they could overflow."""
    if not x.type.is_integer or (x.type.is_unsigned and x.type.bits >= 32):
        return None
    op, wide = ir.op, x if x.type.bits >= 32 else ir.op.cast(x, ElementType.INT32)
    offset = ir.scalar(_OFFSET, like=wide)
    if wide is x:  # No step may be in floats, which would be float16 there.
        is_low, axes = op.Less(x, offset), op.dims(range(x.rank))
        all_low = ir.ReduceLogicalAnd(is_low, axes, keep_dims=False, out=Fact(ElementType.BOOL, ()))
        offset = with_fusion_barrier(ir, op.Mul(op.cast(all_low, x.type), offset))
    values, indices = top_k(ir, op.Add(wide, offset), k, **attributes)
    return op.cast(op.Sub(values, offset), x.type), indices


@lowers("TopK")
def sort_all(ir: Target, x: Value, k: Value, *, axis: int, **attributes: Any) -> Sequence[Value]:
    """It stands after the other rule for TopK, so that it is tried first."""
    if k.fact.value is not None or not (shape := x.fact.static_shape) or not early_count.applies(ir):
        raise Unsupported
    op = ir.op
    results = op.many("TopK", 2, x, [shape[axis]], axis=axis, **attributes)
    return [op.Slice(result, [0], op.Reshape(k, [1]), [axis]) for result in results]


@lowers("Unique")
@unique_order.lowering
def sorted_rows(ir: Target, x: Value, *, axis: int | None, sorted: int) -> Sequence[Value] | None:
    """Sort along the first axis, and then restore the order of appearance."""
    axis = None if axis is None else normal_axis(axis, x.rank)
    if sorted and not axis:
        return None
    op, perm = ir.op, [axis, *(k for k in range(x.rank) if k != axis)] if axis else None
    rows = op.Transpose(x, perm=perm) if perm else x
    values, firsts, inverse, counts = unique(ir, rows, axis=axis and 0, sorted=1)
    if not sorted:
        firsts, order = op.many("TopK", 2, firsts, op.Shape(firsts), largest=0)
        places = op.ScatterElements(order, order, op.Range(0, op.dim(order, 0), 1))
        values, counts, inverse = (
            op.Gather(values, order),
            op.Gather(counts, order),
            op.Gather(places, inverse),
        )
    if perm:
        values = op.Transpose(values, perm=[perm.index(k) for k in range(x.rank)])
    return values, firsts, inverse, counts


@lowers("RoiAlign")
@empty_region.lowering
def zero_empty_regions(ir: Target, x: Value, rois: Value, images: Value, **attributes: Any) -> Value | None:
    """Such a region has no samples, and their mean is zero in ONNX."""
    if attributes["sampling_ratio"] > 0 or attributes["coordinate_transformation_mode"] != "half_pixel":
        return None
    op, y = ir.op, roi_align(ir, x, rois, images, **attributes)
    sides = op.Sub(op.Slice(rois, [2], [4], [1]), op.Slice(rois, [0], [2], [1]))
    return op.Where(op.Unsqueeze(op.Greater(op.ReduceMin(sides, [1]), 0), [2, 3]), y, 0)


@lowers("IsInf", "IsNaN")
@spoiled_operand.lowering
def classify_by_comparison(ir: Target, x: Value, **signs: int) -> Value | Sequence[Value | None] | None:
    if x.type.bits <= 8:
        return None
    return ir.decomposed() if ir.node.op == "IsInf" else ir.NotEqual(x, x, auto_broadcast="numpy")


@lowers("BitwiseNot")
@inverted_half.lowering
def invert_by_subtraction(ir: Target, x: Value) -> Sequence[Value | None] | None:
    return ir.decomposed() if x.type is ElementType.UINT16 else None
