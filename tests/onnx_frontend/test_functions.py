"""Functions that a model defines for itself."""

import numpy as np
import pytest

from support import check, noise, parse

MODEL = """
<ir_version: 10, opset_import: ["": 11, "local": 1]>
g (float[N, 3, 4] x, bool c) => (float[N, 3, 4] y) {
    a = local.Block<slope=0.5>(x, c)
    y = local.Block<slope=0.125>(a, c)
}
<domain: "local", opset_import: ["": 11, "local": 1]>
Block <slope> (x, c) => (y) {
    a = local.Leak<alpha: float = @slope>(x)
    y = If(c) <then_branch = t () => (float[] p) { s = Softmax(a)  p = Sub(s, x) },
               else_branch = e () => (float[] q) { q = local.Leak<alpha: float = @slope>(a) }>
}
<domain: "local", opset_import: ["": 11]>
Leak <alpha> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }
"""


@pytest.mark.parametrize("condition", [True, False])
def test_nested_calls_pass_attributes_into_branches_at_an_old_opset(condition):
    check(parse(MODEL), {"x": noise(2, 3, 4), "c": np.array(condition)})
