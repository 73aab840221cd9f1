"""GroupQueryAttention with caches of fixed size, borrowed caches, and norms inside."""

import numpy as np
import pytest
from onnx import helper

from support import TOOLKIT, assert_same, check, core, describe, make_model, noise, run_ir, run_onnx

TABLES = {"cos": np.cos(noise(20, 8)), "sin": np.sin(noise(20, 8))}


def group_query(length, new, rows, end, outputs=("y",), shapes=None, gains=None, **attributes):
    feed = {"q": noise(1, length, 64), "k": noise(1, new, 32), "v": noise(1, new, 32, seed=1)}
    feed |= {"pk": noise(1, 2, rows, 16), "pv": noise(1, 2, rows, 16, seed=1)}
    feed |= {"last": np.int32([end - 1]), "total": np.int32(end)}
    operands = [*feed, *TABLES, *[""] * 5 * bool(gains), *(gains or ())]
    attributes |= {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "domain": "com.microsoft"}
    node = helper.make_node("GroupQueryAttention", operands, ["y", "keys", "values"], **attributes)
    return make_model([node], feed, outputs, TABLES | (gains or {}), shapes=shapes), feed


def is_static(xml):
    return not any(
        y.partial_shape.is_dynamic for op in core().read_model(xml).get_ops() for y in op.outputs()
    )


@pytest.mark.parametrize(("length", "end"), [(1, 6), (1, 9), (3, 3), (3, 11)])
def test_fixed_shapes_stay_fixed_whether_or_not_the_cache_grows(length, end, tmp_path):
    model, feed = group_query(length, length, 8, end, local_window_size=5)
    TOOLKIT.convert(model, xml := tmp_path / "m.xml")
    assert is_static(xml)
    assert_same(run_ir(xml, feed), run_onnx(model, feed))


def test_a_cache_that_is_stated_to_keep_its_size_does(tmp_path):
    model, feed = group_query(1, 1, 8, 6)
    model.graph.output.extend(describe(name, feed["pk"]) for name in ("keys", "values"))
    TOOLKIT.convert(model, xml := tmp_path / "m.xml")
    assert is_static(xml)
    got, expected = ([y, k[:, :, :6], v[:, :, :6]] for y, k, v in (run_ir(xml, feed), run_onnx(model, feed)))
    assert_same(got, expected)


@pytest.mark.parametrize("is_free", [False, True])
def test_a_borrowed_cache_gains_no_rows(is_free):
    free = {
        "q": [1, "s", 64],
        "k": [1, "e", 32],
        "v": [1, "e", 32],
        "pk": [1, 2, "p", 16],
        "pv": [1, 2, "p", 16],
    }
    check(*group_query(3, 0, 6, 6, ["y", "keys", "values"], free if is_free else None))


def test_norms_inside_are_those_that_could_stand_before_it():
    gains = {"q_gain": noise(16), "k_gain": noise(16, seed=1)}
    model, feed = group_query(3, 3, 0, 3, gains=gains, qk_norm_epsilon=0.5, k_norm_epsilon=0.25)
    normed = dict(feed)
    for name, epsilon in ("q", 0.5), ("k", 0.25):
        heads = feed[name].reshape(1, 3, -1, 16)
        scale = gains[f"{name}_gain"] / np.sqrt((heads**2).mean(-1, keepdims=True) + np.float32(epsilon))
        normed[name] = (heads * scale).reshape(1, 3, -1)
    check(model, feed, expected=run_onnx(group_query(3, 3, 0, 3)[0], normed))
