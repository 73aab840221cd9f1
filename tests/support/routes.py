"""Further ways to put one op to the test: without its native mapping, and with no dim fixed."""

import pytest

from graphferry.opset import OpSet
from support import TOOLKIT, check, layer_types, one_node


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


def one_layer(op, x, *weights, opset=22, **form):
    """A model of one node whose only input is "x"."""
    positions = range(1, 1 + len(weights))
    names = ["x", *(f"w{k}" for k in positions)]
    return one_node(op, x, *weights, constant=positions, names=names, opset=opset, **form)[0]


def check_layer(op, x, *weights, expected=None, atol=1e-5, **attributes):
    """Check one node as exporters write it: with fixed shapes, and with all but axis 1 free."""
    for free in (), (0, *range(2, x.ndim)):
        check(one_layer(op, x, *weights, free=free, **attributes), {"x": x}, expected=expected, atol=atol)


def layers_of(model, folder):
    """The types of the layers that a model converts to."""
    TOOLKIT.convert(model, folder / "model.xml")
    return layer_types(folder / "model.xml")


def reference(model, x):
    """The outputs that ONNX's reference implementation gives, for forms that onnxruntime lacks."""
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(model).run(None, {"x": x})
