"""Ops that sample images on grids and in regions, and the suppression of overlapping boxes."""

from graphferry.errors import InvalidModelError
from graphferry.graph import ElementType, Expr, Fact, Value
from graphferry.opset import Builder, OpRules, known_dim, length_of
from graphferry.opset._facts.shapes import same_dim
from graphferry.opset._standard._interpolation import Taps, clamped, sample, taps_around, zero_outside
from graphferry.opset._standard._layers import choose, widened

rules = OpRules()

_INT64 = ElementType.INT64


@rules.facts("GridSample")
def grid_sample_facts(x: Value, grid: Value) -> Fact:
    same_dim(x.rank, grid.rank, "the ranks of the input and the grid")
    same_dim(x.rank - 2, grid.shape[-1], "the spatial axes and the coordinates of a point")
    return Fact(
        x.fact.type, (same_dim(x.shape[0], grid.shape[0], "the batches"), x.shape[1], *grid.shape[1:-1])
    )


@rules.decomposes("GridSample")
def grid_sample(
    op: Builder, x: Value, grid: Value, *, align_corners: int, mode: str, padding_mode: str
) -> Value:
    choose("mode", mode, ("nearest", "linear", "cubic"))
    choose("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    points, axes = op.Add(op.Flatten(widened(op, grid), axis=-1), 1), []
    for axis in range(2, x.rank):
        size = op.cast(op.dim(x, axis), points.type)
        at = op.Gather(points, x.rank - 1 - axis, axis=1)  # A point lists its innermost axis first.
        at = (
            op.Mul(op.Mul(at, 0.5), op.Sub(size, 1))
            if align_corners
            else op.Mul(op.Sub(op.Mul(at, size), 1), 0.5)
        )
        taps = taps_around(op, at, mode)
        if padding_mode == "reflection":
            taps = Taps(_reflected(op, taps.pixels, op.dim(x, axis), align_corners), taps.weights)
        elif padding_mode == "border":
            taps = Taps(clamped(op, taps.pixels, size), taps.weights)
        else:
            taps = zero_outside(op, taps, size)
        axes.append(taps)
    batch = op.Unsqueeze(op.Range(0, op.dim(x, 0), 1), range(1, x.rank - 1))
    images = op.Reshape(op.Expand(batch, op.Shape(grid, end=-1)), [-1])
    y = op.Reshape(
        sample(op, widened(op, x), images, axes), [op.Shape(grid, end=-1), op.dim(x, 1)], allowzero=1
    )
    return op.cast(op.Transpose(y, perm=(0, x.rank - 1, *range(1, x.rank - 1))), x.type)


def _reflected(op: Builder, pixels: Value, size: Value, align_corners: int) -> Value:
    """The mirrors stand on the centres of the outermost pixels, or else on their outer edges."""
    period = op.Max(op.Mul(op.Sub(size, 1) if align_corners else size, 2), 1)
    wrapped = op.Mod(op.cast(pixels, _INT64), period)
    return op.Min(wrapped, op.Sub(period if align_corners else op.Sub(period, 1), wrapped))


@rules.decomposes("AffineGrid")
def affine_grid(op: Builder, theta: Value, size: Value, *, align_corners: int) -> Value:
    count = known_dim(theta, 1) if size.fact.static_shape is None else length_of(size) - 2
    columns = op.Unsqueeze(op.Transpose(widened(op, theta), perm=(2, 0, 1)), range(2, count + 2))
    grid = op.Gather(columns, count)
    for k in range(count):  # Column k belongs to the k-th axis from the last.
        length = op.Gather(size, count + 1 - k)
        steps, last = (op.cast(v, grid.type) for v in (op.Range(0, length, 1), op.Sub(length, 1)))
        if align_corners:
            line = op.Sub(op.Div(op.Mul(steps, 2), op.Max(last, 1)), 1)
        else:
            line = op.Div(op.Sub(op.Mul(steps, 2), last), op.Add(last, 1))
        grid = op.Add(grid, op.Mul(op.Gather(columns, k), op.Unsqueeze(line, range(1, k + 2))))
    return op.cast(grid, theta.type)


def _pooled_regions(x: Value, rois: Value, size: tuple[int, ...], columns: int) -> Fact:
    if x.rank != 4 or rois.rank != 2 or len(size) != 2 or min(size) < 1:
        raise InvalidModelError("it needs a batch of images, a matrix of regions and a positive size")
    same_dim(rois.shape[1], columns, "the columns of the regions")
    return Fact(x.fact.type, (rois.shape[0], x.shape[1], *size))


@rules.facts("RoiAlign")
def roi_align_facts(x: Value, rois: Value, images: Value, *, output_height: int, output_width: int) -> Fact:
    return _pooled_regions(x, rois, (output_height, output_width), 4)


@rules.decomposes("RoiAlign")
def roi_align(
    op: Builder,
    x: Value,
    rois: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> Value:
    """One region at a time, since the number of samples in a bin may depend on the region's size."""
    choose("mode", mode, ("avg", "max"))
    choose(
        "coordinate_transformation_mode", coordinate_transformation_mode, ("half_pixel", "output_half_pixel")
    )
    centred = coordinate_transformation_mode == "half_pixel"
    wide, corners = widened(op, x), op.Sub(op.Mul(widened(op, rois), spatial_scale), 0.5 if centred else 0)

    def pool(op: Builder, index: Value) -> list[Value]:
        y, box = op.Gather(wide, op.Gather(images, index)), op.Gather(corners, index)
        factors = []
        for axis, bins in (2, output_width), (1, output_height):
            start = op.Gather(box, 2 - axis)
            length = op.Sub(op.Gather(box, 4 - axis), start)
            size = op.cast(op.dim(y, axis), y.type)
            taps = _bin_taps(op, start, length if centred else op.Max(length, 1), bins, sampling_ratio, size)
            y = op.Gather(y, op.cast(taps.pixels, _INT64), axis=axis)
            factors.append(taps.weights)
        y = op.Mul(y, op.Mul(factors[0], op.Unsqueeze(factors[1], [2, 3])))
        if mode == "max":  # As ONNX defines it: of the weighted pixels, not of the samples that they sum to.
            return [op.ReduceMax(y, [2, 4], keepdims=0)]
        return [op.Mul(op.ReduceMean(y, [2, 4], keepdims=0), 4)]

    (y,) = op.loop(op.dim(rois, 0), [], pool)
    shape = op.dims(op.dim(rois, 0), op.dim(x, 1), output_height, output_width)
    return op.cast(op.Reshape(y, shape, allowzero=1), x.type)


def _column(op: Builder, first: int, count: int, type: ElementType) -> Value:
    return op.Unsqueeze(op.cast(op.Range(first, first + count, 1), type), [1])


def _bin_taps(op: Builder, start: Value, length: Value, bins: int, ratio: int, size: Value) -> Taps:
    """The two taps of each sample in each bin along one axis, as [bins, 2 * samples]."""
    width = op.Div(length, bins)
    asked = op.constant(ratio, width.type) if ratio > 0 else op.Ceil(width)
    count = op.Max(asked, 1)
    within = op.Div(
        op.Mul(op.Add(op.cast(op.Range(0, op.cast(count, _INT64), 1), width.type), 0.5), width), count
    )
    at = op.Reshape(op.Add(op.Add(start, op.Mul(width, _column(op, 0, bins, width.type))), within), [-1])
    counts = op.And(op.Greater(asked, 0), op.And(op.GreaterOrEqual(at, -1), op.LessOrEqual(at, size)))
    pixels, weights = taps_around(op, clamped(op, at, size), "linear")
    weights = op.Where(op.Unsqueeze(counts, [1]), weights, 0)
    return Taps(op.Reshape(clamped(op, pixels, size), [bins, -1]), op.Reshape(weights, [bins, -1]))


@rules.facts("MaxRoiPool")
def max_roi_pool_facts(x: Value, rois: Value, *, pooled_shape: tuple[int, ...]) -> Fact:
    return _pooled_regions(x, rois, pooled_shape, 5)


@rules.decomposes("MaxRoiPool")
def max_roi_pool(
    op: Builder, x: Value, rois: Value, *, pooled_shape: tuple[int, ...], spatial_scale: float
) -> Value:
    scaled = op.Mul(widened(op, rois), spatial_scale)
    corners = op.Mul(op.Sign(scaled), op.Floor(op.Add(op.Abs(scaled), 0.5)))
    images = op.cast(op.Gather(rois, 0, axis=1), _INT64)

    def pool(op: Builder, index: Value) -> list[Value]:
        y, box = op.Gather(x, op.Gather(images, index)), op.Gather(corners, index)
        for axis, bins in enumerate(pooled_shape, 1):
            start, size = op.Gather(box, 3 - axis), op.cast(op.dim(y, axis), box.type)
            width = op.Div(op.Max(op.Add(op.Sub(op.Gather(box, 5 - axis), start), 1), 1), bins)
            first = op.Max(op.Add(op.Floor(op.Mul(width, _column(op, 0, bins, width.type))), start), 0)
            end = op.Min(op.Add(op.Ceil(op.Mul(width, _column(op, 1, bins, width.type))), start), size)
            steps = op.Range(0, op.Add(op.cast(op.Ceil(width), _INT64), 2), 1)
            pixels = clamped(op, op.Add(first, op.cast(steps, box.type)), op.Max(end, 1))
            y = op.ReduceMax(op.Gather(y, op.cast(pixels, _INT64), axis=axis), [axis + 1], keepdims=0)
            y = op.Where(op.Reshape(op.Less(first, end), [-1, 1][: 3 - axis]), y, 0)
        return [y]

    (y,) = op.loop(op.dim(rois, 0), [], pool)
    return op.Reshape(y, [op.dim(rois, 0), op.dim(x, 1), pooled_shape], allowzero=1)


@rules.facts("NonMaxSuppression")
def non_max_suppression_facts(boxes: Value, scores: Value, *limits: Value | None) -> Fact:
    return Fact(_INT64, (Expr.unknown(), 3))
