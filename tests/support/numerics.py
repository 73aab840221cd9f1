"""Helpers for the tests of ops that compute."""

import tempfile
from pathlib import Path

import numpy as np

import graphferry
from graphferry.opset import Lowerings
from support import TOOLKIT, layer_types, one_node

INF, NAN = np.inf, np.nan


def floats(*values):
    return np.array(values, np.float32)


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def folded(op, *operands, **attributes):
    """The value that the toolkit computes for an op on constants."""
    model, _ = one_node(op, *operands, constant=range(len(operands)), **attributes)
    return TOOLKIT.load(model).graph.outputs[0].array()


def written(model):
    """The types of the IR layers that compute, and the warnings."""
    with tempfile.TemporaryDirectory() as folder:
        report = TOOLKIT.convert(model, Path(folder, "model.xml"))
        layers = layer_types(Path(folder, "model.xml"))
    return [layer for layer in layers if layer not in ("Const", "Parameter", "Result")], list(report.warnings)


def decomposing(op):
    """A toolkit that writes an op's shared decomposition, as a backend that lacks the op would."""
    rule = TOOLKIT._registry.ops().own("decomposition", op)[-1]
    lowers = Lowerings()

    @lowers(op)
    def by_decomposition(ir, *operands, **_):
        return rule.call(ir.node, (ir.op, *operands))

    class Plugin:
        @graphferry.hookimpl
        def graphferry_lowerings(self, backend):
            return [lowers]

    return graphferry.Toolkit([Plugin()])
