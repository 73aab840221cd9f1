"""Lifts the ops of older opsets to the pinned one.

Most changes turn an attribute into an input, and one table covers those. An op whose old meaning
depends on its operands' shapes moves to a private domain, and is rewritten once those are known.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphferry.errors import InvalidModelError
from graphferry.graph import ElementType, Node, Tensor, constant_node, copy_runtime_info
from graphferry.opset import OPSET

LEGACY = "ai.onnx.legacy"

_I64, _F32 = ElementType.INT64, ElementType.FLOAT
_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare"
# For each op: the opset that made the change, and the attributes that became its further inputs.
_NOW_INPUTS: dict[str, tuple[int, dict[str, ElementType]]] = {
    **{f"Reduce{kind}": (18, {"axes": _I64}) for kind in _REDUCTIONS.split()},
    **dict.fromkeys(["ReduceSum", "Squeeze", "Unsqueeze"], (13, {"axes": _I64})),
    "Dropout": (12, {"ratio": _F32}),
    "Reshape": (5, {"shape": _I64}),
    "Slice": (10, {"starts": _I64, "ends": _I64, "axes": _I64}),
    "Split": (13, {"split": _I64}),
    "Upsample": (9, {"scales": _F32}),
}
# For each op: the opset that made the change, and the defaults that held before it.
_OLD_DEFAULTS: dict[str, tuple[int, dict[str, Any]]] = {
    "Concat": (4, {"axis": 1}),
    "HammingWindow": (29, {"alpha": 25 / 46, "beta": 21 / 46}),
    "RoiAlign": (16, {"coordinate_transformation_mode": "output_half_pixel"}),
    "Selu": (6, {"alpha": 1.6732, "gamma": 1.0507}),
}
_WITHDRAWN = "Affine Crop ImageScaler ParametricSoftplus Scale ScaledTanh Upsample"
# For each op: the opset from which it has its present meaning.
_LEGACY_BEFORE = {
    **dict.fromkeys(["Hardmax", "LogSoftmax", "Softmax"], 13),
    **dict.fromkeys(["Clip", "Pad", "Resize"], 11),
    **dict.fromkeys(_WITHDRAWN.split(), OPSET + 1),
    "Dropout": 10,
    "GroupNormalization": 21,
    "MeanVarianceNormalization": 9,
    "PRelu": 7,
    "Scan": 9,
    "Tile": 6,
    "ai.onnx.ml.LabelEncoder": 2,
}
_GREATEST = (2**31 - 1, 2**63 - 1)
_RENAMED = {
    "DynamicSlice": "Slice",
    "MemcpyFromHost": "Identity",
    "MemcpyToHost": "Identity",
    "Scatter": "ScatterElements",
}
_BINARY = frozenset("Add And Div Equal Greater Less Mul Or Pow Sub Xor".split())
_GONE_IN_7 = ("consumed_inputs", "broadcast", "is_test", "output_sequence")


def lift(node: Node, version: int) -> None:
    """Rewrite, in place, a node that is last in its graph."""
    op, attributes = node.op, node.attributes
    try:
        if op in _FIXES:
            _FIXES[op](node, version)
        if version < 7:
            _lift_early(node)
        if op in _NOW_INPUTS and version < _NOW_INPUTS[op][0]:
            for position, (name, type) in enumerate(_NOW_INPUTS[op][1].items(), 1):
                if name in attributes:
                    _set_input(node, position, attributes.pop(name), type)
    except (KeyError, TypeError, ValueError, OverflowError, AttributeError) as error:
        raise InvalidModelError(f"{node} has malformed attributes for opset {version}") from error
    if op in _OLD_DEFAULTS and version < _OLD_DEFAULTS[op][0]:
        node.attributes = _OLD_DEFAULTS[op][1] | attributes
    if version < _LEGACY_BEFORE.get(op, 0):
        node.domain = LEGACY


def _set_input(node: Node, position: int, value: Any, type: ElementType) -> None:
    assert node.graph is not None
    constant = constant_node(Tensor.of(np.array(value, type.dtype)), f"{node.name}/{position}")
    copy_runtime_info(node, constant)
    inputs = [*node.inputs, *[None] * (position + 1 - len(node.inputs))]
    inputs[position] = node.graph.insert(constant, node).outputs[0]
    node.set_inputs(inputs)


def _lift_early(node: Node) -> None:
    attributes = node.attributes
    if attributes.get("broadcast") and "axis" in attributes:
        attributes["op_type"], node.op_type, node.domain = node.op_type, "Broadcasting", LEGACY
    elif "broadcast" in attributes or node.op_type in _BINARY:
        attributes.pop("axis", None)
    for name in _GONE_IN_7:
        attributes.pop(name, None)


def _batch_normalization(node: Node, version: int) -> None:
    """Before opset 14 it is in training mode if it has further outputs, unless `is_test` denies that."""
    attributes = node.attributes
    if version < 9 and attributes.get("spatial", 1):
        attributes.pop("spatial", None)
    if version < 14 and (len(node.outputs) > 1 or "spatial" in attributes):
        attributes["training_mode"] = int(len(node.outputs) > 1 and not attributes.get("is_test"))
        node.domain = LEGACY


def _cast(node: Node, version: int) -> None:
    if version < 6 and isinstance(to := node.attributes["to"], str):
        node.attributes["to"] = int(ElementType[to.upper()])


def _dft(node: Node, version: int) -> None:
    if version < 20:
        _set_input(node, 2, node.attributes.pop("axis", 1), _I64)


def _grid_sample(node: Node, version: int) -> None:
    if version < 20 and "mode" in node.attributes:
        node.attributes["mode"] = node.attributes["mode"].removeprefix("bi")


def _gru(node: Node, version: int) -> None:
    if node.attributes.get("direction") == "foward":  # The first schema's own spelling.
        node.attributes["direction"] = "forward"


def _lp_pool(node: Node, version: int) -> None:
    if version < 2 and (p := node.attributes.get("p", 2)) == int(p):
        node.attributes["p"] = int(p)
    if node.op_type == "LpPool":
        _pool(node, version)


def _pool(node: Node, version: int) -> None:
    """onnxruntime lets a strided window be larger than its input, which only the shapes can show."""
    get = node.attributes.get
    if get("ceil_mode") or get("auto_pad", "").startswith("SAME") or max(get("strides") or [1]) < 2:
        return
    kernel = get("kernel_shape", ())
    pads = get("pads") or (0,) * (2 * len(kernel))
    if max(get("dilations") or [1]) > 1 or any(
        k - sum(pads[a :: len(kernel)]) > 1 for a, k in enumerate(kernel)
    ):
        node.domain = LEGACY
        if version < 19 and get("count_include_pad"):
            node.attributes["count_overhang"] = 1


def _normalization(node: Node, version: int) -> None:
    if node.attributes.get("stash_type") == 0:  # No type at all, for which onnxruntime takes float32.
        del node.attributes["stash_type"]


def _pad(node: Node, version: int) -> None:
    if version < 2:
        node.attributes["pads"] = node.attributes.pop("paddings")


def _rename(node: Node, version: int) -> None:
    node.op_type = _RENAMED[node.op_type]


def _slice(node: Node, version: int) -> None:
    """Like onnxruntime, take the greatest integer for the far end of a backward slice too.

    By ONNX's text such a slice is always empty, which no exporter means.
    """
    ends, _, steps = (*node.inputs[2:5], None, None, None)[:3]
    strides = steps and steps.ints()
    if ends and strides and min(strides) < 0 and ends.fact.shape == (len(strides),) and (old := ends.ints()):
        new = tuple(~end if k < 0 and end in _GREATEST else end for end, k in zip(old, strides, strict=True))
        if new != old:
            _set_input(node, 2, new, ends.type)


def _top_k(node: Node, version: int) -> None:
    if version < 10:
        _set_input(node, 1, [node.attributes.pop("k")], _I64)


def _upsample(node: Node, version: int) -> None:
    attributes = node.attributes
    if "height_scale" in attributes:
        attributes["scales"] = (1, 1, attributes.pop("height_scale"), attributes.pop("width_scale"))
    if attributes.get("mode") == "bilinear":
        attributes["mode"] = "linear"


_FIXES: dict[str, Callable[[Node, int], None]] = {
    **dict.fromkeys(_RENAMED, _rename),
    **dict.fromkeys(["GroupNormalization", "LayerNormalization", "RMSNormalization"], _normalization),
    **dict.fromkeys(["AveragePool", "MaxPool"], _pool),
    "BatchNormalization": _batch_normalization,
    "Cast": _cast,
    "DFT": _dft,
    "GRU": _gru,
    "GlobalLpPool": _lp_pool,
    "GridSample": _grid_sample,
    "LpPool": _lp_pool,
    "Pad": _pad,
    "Slice": _slice,
    "TopK": _top_k,
    "Upsample": _upsample,
}
