import itertools

import numpy as np
import pytest

import graphferry
from support import TOOLKIT, check, check_op, noise, parse
from support.routes import both_routes, check_layer, layers_of, one_layer, reference

route = both_routes("Resize")

COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def scales(*factors):
    return None, np.float32(factors)


def sizes(*dims):
    return None, None, np.array(dims)


@pytest.mark.parametrize(
    ("mode", "coordinates"),
    [*itertools.product(["linear", "cubic"], COORDINATES), ("nearest", COORDINATES[1])],
)
def test_modes(route, mode, coordinates):
    x, attributes = noise(2, 3, 5, 7), {"mode": mode, "coordinate_transformation_mode": coordinates}
    check(one_layer("Resize", x, *scales(1, 1, 1.75, 0.625), free=(0, 2, 3), **attributes), {"x": x})
    check(one_layer("Resize", x, *sizes(2, 3, 1, 10), **attributes), {"x": x})


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize(
    ("coordinates", "target"),
    [
        ("half_pixel", sizes(1, 1, 6, 41)),
        ("asymmetric", scales(1, 1, 0.5, 2)),
        ("align_corners", sizes(1, 1, 39, 42)),
    ],
)
def test_nearest_at_halves_and_whole_numbers(target, coordinates, rounding):
    x = noise(1, 1, 20, 14)
    check_layer("Resize", x, *target, nearest_mode=rounding, coordinate_transformation_mode=coordinates)


@pytest.mark.parametrize(("old", "new"), [(24, 10), (20, 6), (32, 14), (26, 39)])
def test_halves_are_exact_when_sizes_are_known_only_at_run_time(old, new):
    x = np.arange(old, dtype=np.float32)
    expected = x[(2 * np.arange(new) + 1) * old // (2 * new)]
    model = one_layer("Resize", x, *sizes(new), free=(0,), nearest_mode="round_prefer_ceil")
    check(model, {"x": x}, expected=[expected])


def test_a_scale_that_leaves_the_size_still_moves_the_samples():
    x = noise(1, 1, 3, 4)
    check(one_layer("Resize", x, *scales(1, 1, 1.2, 2), mode="linear"), {"x": x})


def test_fixed_sizes_with_a_free_batch_stay_native(tmp_path):
    x = noise(2, 3, 4, 5)
    model = one_layer("Resize", x, *sizes(2, 3, 7, 9), free=(0,), mode="linear")
    assert "Interpolate" in layers_of(model, tmp_path)
    check(model, {"x": x})


def test_opset_11_has_empty_operands_and_one_more_mode(route):
    empty, mode = np.float32([]), {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    x = noise(1, 2, 4, 5)
    check_layer("Resize", x, empty, empty, np.array([1, 2, 7, 3]), opset=11, nearest_mode="floor", **mode)


@pytest.mark.parametrize("exclude_outside", [0, 1])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialias(mode, exclude_outside):
    x, attributes = noise(1, 2, 17, 5), {"mode": mode, "antialias": 1, "exclude_outside": exclude_outside}
    check_layer("Resize", x, *sizes(1, 2, 4, 8), **attributes)
    check_op("Resize", x, *scales(1, 1, 0.3, 0.7), **attributes)


def test_cubic_may_exclude_the_samples_outside():
    check_layer(
        "Resize",
        noise(1, 2, 4, 5),
        *scales(1, 1, 2, 0.8),
        mode="cubic",
        exclude_outside=1,
        cubic_coeff_a=-0.5,
    )


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_axes_and_aspect_policy(policy):
    x, attributes = noise(2, 2, 6, 9), {"mode": "linear", "axes": [3, -2], "keep_aspect_ratio_policy": policy}
    expected = reference(one_layer("Resize", x, *sizes(4, 7), **attributes), x)
    check_layer("Resize", x, *sizes(4, 7), expected=expected, **attributes)
    check_op("Resize", x, *sizes(4, 7), expected=expected, **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("height", [1, 4])
def test_crop_and_resize(mode, height):
    roi, x = np.float32([0, 0, 0.2, -0.3, 1, 1, 0.9, 1.2]), noise(1, 2, 5, 6)
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": "tf_crop_and_resize",
        "extrapolation_value": 9.0,
    }
    check_layer("Resize", x, roi, None, np.array([1, 2, height, 7]), **attributes)
    check_op("Resize", x, roi, None, np.array([1, 2, height, 7]), **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    "factors",
    [
        (2,),
        (1.5, 2),
        (1, 1, 2.5),
        (1, 2, 2, 1),
        (1, 1, 1, 2),
        (1, 1, 2, 1),
        (1, 1, 2, 0.75, 2),
        (1, 1, 2, 1, 1),
        (1, 1, 1, 2, 1, 2),
    ],
)
def test_any_rank_and_any_axes(mode, factors):
    x = noise(*(2, 3, 4, 4, 3, 2)[: len(factors)])
    model = one_layer("Resize", x, *scales(*factors), mode=mode, free=(0,))
    check(model, {"x": x}, expected=reference(model, x))


@pytest.mark.parametrize(
    ("dtype", "mode"), [(np.uint8, "nearest"), (np.int32, "nearest"), (np.uint8, "cubic")]
)
def test_integers_round_and_saturate(dtype, mode):
    x = np.array([0, 255, 3, 250, 255, 0], dtype).reshape(1, 1, 2, 3)
    model = one_layer("Resize", x, *scales(1, 1, 2, 3), mode=mode)
    check(model, {"x": x}, expected=reference(model, x))


def test_sizes_built_from_shapes_stay_native(tmp_path):
    model = parse(
        """g (float[n, 3, h, w] x, float[m, 8, p, q] like) => (float[?, ?, ?, ?] y) {
            kept = Shape <end = 2> (x)
            new = Shape <start = 2> (like)
            sizes = Concat <axis = 0> (kept, new)
            y = Resize <mode = "linear"> (x, "", "", sizes)
        }"""
    )
    assert "Interpolate" in layers_of(model, tmp_path)
    check(model, {"x": noise(2, 3, 4, 5), "like": noise(2, 8, 7, 9)})


@pytest.mark.parametrize(
    ("operands", "attributes", "reason"),
    [
        (scales(1, 1, 2, 2), {"mode": "area"}, "mode='area'"),
        (scales(2, 2), {}, "2 scales or sizes for 4 axes"),
        (scales(1, 1, 0, 2), {}, "not positive"),
        (scales(1, 1, 3e38, 2), {}, "too large for 64 bits"),
        ((), {}, "neither scales nor sizes"),
    ],
)
def test_bad_forms_are_named(tmp_path, operands, attributes, reason):
    with pytest.raises(graphferry.GraphferryError, match=reason):
        TOOLKIT.convert(
            one_layer("Resize", noise(1, 1, 2, 2), *operands, **attributes), tmp_path / "model.xml"
        )


def test_a_table_of_three_axes_that_is_a_weight():
    model = parse(
        """positions (float[n, 4, 7] x) => (y) {
            resized = Resize <mode = "linear"> (table, "", "", sizes)
            y = Add (x, resized)
        }""",
        table=noise(1, 4, 5),
        sizes=np.array([1, 4, 7]),
    )
    check(model, {"x": noise(2, 4, 7)})
