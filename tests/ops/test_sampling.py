import numpy as np
import pytest

from support import check_op, noise
from support.routes import both_routes

route = both_routes("GridSample", "RoiAlign", "MaxRoiPool")

REGIONS = np.float32(
    [
        [0, 0, 9, 7],
        [2.2, 1.3, 2.6, 13],
        [-4, -3, 5.5, 3],
        [3, 3, 3, 3],
        [30, 30, 40, 40],
        [9, 9, 1, 2],
        [1, 5, 15, 9],
    ]
)
IMAGES = np.array([0, 1, 1, 0, 1, 1, 0])


@pytest.mark.parametrize(
    ("padding_mode", "align_corners"), [("zeros", 0), ("border", 1), ("reflection", 0), ("reflection", 1)]
)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(route, mode, padding_mode, align_corners):
    grid = 1.5 * noise(2, 6, 7, 2)
    grid[0, 0, :5] = np.float32([-1, -0.5, 0, 0.5, 1])[:, None]  # Edges, and points between two pixels.
    attributes = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    check_op("GridSample", noise(2, 3, 4, 5), grid, atol=1e-4, **attributes)


@pytest.mark.parametrize(
    ("mode", "padding_mode"), [("nearest", "border"), ("linear", "zeros"), ("linear", "reflection")]
)
def test_volumetric_grid_sample(mode, padding_mode):
    check_op("GridSample", noise(2, 3, 4, 5, 3), noise(2, 3, 2, 4, 3), mode=mode, padding_mode=padding_mode)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize(("size", "constant"), [((2, 3, 4, 5), (1,)), ((2, 3, 4, 2, 5), ())])
def test_affine_grid(size, constant, align_corners):
    theta = noise(2, len(size) - 2, len(size) - 1)
    check_op("AffineGrid", theta, np.array(size), constant=constant, align_corners=align_corners)


@pytest.mark.parametrize(("coordinates", "sampling_ratio"), [("half_pixel", 0), ("output_half_pixel", 2)])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(route, mode, coordinates, sampling_ratio):
    x = noise(2, 3, 8, 10)
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": coordinates,
        "sampling_ratio": sampling_ratio,
    }
    attributes |= {"output_height": 2, "output_width": 3, "spatial_scale": 0.75}
    check_op("RoiAlign", x, REGIONS, IMAGES, **attributes)


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_no_regions(mode):
    expected = [np.zeros((0, 3, 1, 1), np.float32)]
    check_op("RoiAlign", noise(2, 3, 8, 10), REGIONS[:0], IMAGES[:0], mode=mode, expected=expected)


def test_max_roi_pool(route):
    rois = np.column_stack([IMAGES, REGIONS]).astype(np.float32)
    check_op("MaxRoiPool", noise(2, 3, 8, 10), rois, pooled_shape=[2, 3], spatial_scale=0.5)


@pytest.mark.parametrize(
    "limits",
    [(5, 0.2, 0.5), (2**31 - 1, 0.3), (4,), (9, 1.0, -1.0), (3, 0.5, 9.0), ()],
    ids=["all", "no-limit", "no-overlap", "any-overlap", "no-score", "nothing"],
)
@pytest.mark.parametrize(("center_point_box", "constant"), [(0, ()), (1, (2, 3, 4))])
def test_non_max_suppression(center_point_box, limits, constant):
    boxes, scores = abs(noise(2, 30, 4)), noise(2, 3, 30).round(1)  # Some scores are equal.
    operands = [np.array([limit], np.float32 if k else np.int64) for k, limit in enumerate(limits)]
    check_op(
        "NonMaxSuppression",
        boxes,
        scores,
        *operands,
        constant=constant[: len(limits)],
        center_point_box=center_point_box,
    )


def test_the_greatest_limit_means_none():
    limits = np.array([2**63 - 1]), np.float32([0.3])
    check_op("NonMaxSuppression", abs(noise(1, 30, 4)), noise(1, 2, 30), *limits, constant=(2, 3))


def test_an_overlap_that_equals_the_threshold_is_kept():
    boxes, scores = np.float32([[[0, 0, 1, 1], [0, 0, 1, 2]]]), np.float32([[[0.9, 0.8]]])
    expected = [np.array([[0, 0, 0], [0, 0, 1]])]
    check_op("NonMaxSuppression", boxes, scores, np.array([2]), np.float32([0.5]), expected=expected)
