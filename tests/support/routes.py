"""Further ways to put one op to the test: without its native mapping, and with no dim fixed."""

import numpy as np
import pytest
from onnx import helper

from graphferry.opset import OpSet
from support import TOOLKIT, check, layer_types, make_model


def both_routes(*ops):
    """A fixture that runs a test with the backend's own mappings of these ops, and again without them."""

    @pytest.fixture(params=["native", "decomposed"])
    def route(request, monkeypatch):
        find = OpSet.find

        def hiding(self, kind, op):
            return () if kind == "lowering" and op in ops else find(self, kind, op)

        if request.param == "decomposed":
            monkeypatch.setattr(OpSet, "find", hiding)

    return route


def one_node(op, x, *weights, outputs=1, free=(), opset=22, **attributes):
    """A model with the one input "x", whose axes in `free` have no fixed size. A weight may be None."""
    domain, _, op_type = op.rpartition(".")
    names = ["" if weight is None else f"w{k}" for k, weight in enumerate(weights)]
    results = [f"y{k}" for k in range(outputs)]
    node = helper.make_node(op_type, ["x", *names], results, name="subject", domain=domain, **attributes)
    return make_model(
        [node],
        {"x": x},
        results,
        {name: weight for name, weight in zip(names, weights, strict=True) if name},
        opset=opset,
        shapes={"x": [f"d{k}" if k in free else size for k, size in enumerate(np.shape(x))]},
    )


def check_layer(op, x, *weights, expected=None, atol=1e-5, **attributes):
    """Check one node as exporters write it: with fixed shapes, and with all but axis 1 free."""
    for free in (), (0, *range(2, x.ndim)):
        check(one_node(op, x, *weights, free=free, **attributes), {"x": x}, expected=expected, atol=atol)


def layers_of(model, folder):
    """The types of the layers that a model converts to."""
    TOOLKIT.convert(model, folder / "model.xml")
    return layer_types(folder / "model.xml")


def reference(model, x):
    """The outputs that ONNX's reference implementation gives, for forms that onnxruntime lacks."""
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(model).run(None, {"x": x})
