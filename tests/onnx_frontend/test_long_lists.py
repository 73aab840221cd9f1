"""Long lists of integers, and long runs of insertions."""

import numpy as np
import onnx
import pytest
from onnx import helper

from support import TOOLKIT, check, noise, parse


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.int32, np.int8])
@pytest.mark.parametrize("in_memory", [False, True])
def test_varints_are_decoded_across_the_borders_of_pieces(dtype, in_memory, tmp_path):
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    numbers = random.integers(limits.min, limits.max, 150_000, dtype) >> random.integers(0, 7, 150_000, dtype)
    model = parse("g (int64[1] i) => (y) { y = Gather (t, i) }")
    type = helper.np_dtype_to_tensor_dtype(numbers.dtype)
    model.graph.initializer.append(helper.make_tensor("t", type, numbers.shape, numbers.tolist()))
    onnx.save(model, tmp_path / "m.onnx")
    graph = TOOLKIT.load(model.SerializeToString() if in_memory else tmp_path / "m.onnx").graph
    np.testing.assert_array_equal(graph.value("t").array(), numbers)


def test_a_run_of_insertions_at_known_and_unknown_places():
    text = """g (float[n] x, int64 at) => (y, early) {
        e = SequenceEmpty ()  a = SequenceInsert (e, x)  m = Neg (x)  b = SequenceInsert (a, m, first)
        p = Abs (x)  c = SequenceInsert (b, p, last)  early = ConcatFromSequence <axis = 0> (c)
        q = Exp (x)  d = SequenceInsert (c, q)  f = SequenceInsert (d, x, at)
        g = SequenceInsert (f, q, first)
        y = ConcatFromSequence <axis = 0> (g) }"""
    check(parse(text, first=0, last=-1), {"x": noise(3), "at": np.int64(2)})
