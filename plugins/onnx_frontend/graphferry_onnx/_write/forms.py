"""Spells a node of the pinned opset as one node of an older opset. It undoes the reader's lifting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Node, Value, bounds
from graphferry.opset import OPSET, known_ints, normal_axis
from graphferry_onnx._write.schemas import FLOAT, INT, Schema, port_at, same_attribute, schema_of, type_bit

_REDUCTIONS = [f"Reduce{kind}" for kind in "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()]
# For each op: the opset that made the change, and the attributes that its further inputs were before it.
_ONCE_ATTRIBUTES = {
    **dict.fromkeys(_REDUCTIONS, (18, ["axes"])),
    **dict.fromkeys(["ReduceSum", "Squeeze", "Unsqueeze"], (13, ["axes"])),
    "Clip": (11, ["min", "max"]),
    "DFT": (20, ["", "axis"]),
    "Dropout": (12, ["ratio"]),
    "Pad": (11, ["pads", "value"]),
    "Slice": (10, ["starts", "ends", "axes"]),
    "Split": (13, ["split"]),
    "TopK": (10, ["k"]),
    "Upsample": (9, ["scales"]),
}
# What an op did before it had an attribute for it, where that is not the attribute's default.
_OLD_BEHAVIOUR: dict[str, dict[str, Any]] = {
    "HammingWindow": {"alpha": 25 / 46, "beta": 21 / 46},
    "RoiAlign": {"coordinate_transformation_mode": "output_half_pixel"},
}
# Before these opsets, an op of the same name means something else.
_SINCE = {"GroupNormalization": 21, "Scan": 9, "ai.onnx.ml.LabelEncoder": 2}
# The opsets in which attributes gained values.
_NEW_VALUES = {
    ("Pad", "mode"): {"wrap": 19},
    ("Resize", "coordinate_transformation_mode"): {"half_pixel_symmetric": 19},
    ("ScatterElements", "reduction"): {"max": 18, "min": 18, "mean": 29},
    ("ScatterND", "reduction"): {"max": 18, "min": 18, "mean": 29},
}


@dataclass
class Form:
    """A node as a file has it. An op that is not standard has no schema."""

    op: str
    inputs: list[Value | None]
    outputs: Sequence[Value]
    attributes: dict[str, Any]
    schema: Schema | None = None
    runs: bool = True
    """Whether onnxruntime has a CPU kernel for it."""

    @staticmethod
    def of(node: Node, op: str) -> Form:
        """A node as it stands, without its captures and its omitted last operands."""
        inputs = list(node.inputs[: len(node.inputs) - node.captures])
        while inputs and inputs[-1] is None and op != "Loop":
            inputs.pop()
        return Form(op, inputs, node.outputs, dict(node.attributes))

    def operand(self, index: int) -> Value:
        value = self.inputs[index]
        assert value is not None
        return value


def is_kept(result: Value) -> bool:
    """Whether an optional result is written. One that the source names may change what its op does."""
    return result.is_used or bool(result.names)


def form_at(node: Node, op: str, opset: int) -> Form:
    """The one node of an opset that means the same as a standard op. Raises Unsupported if there is none."""
    form = Form.of(node, op)
    if op in _OLDER and opset < _OLDER[op][0]:
        _OLDER[op][1](form, opset)
    schema = form.schema = schema_of(form.op, opset)
    if schema is None or opset < _SINCE.get(op, 0):
        raise Unsupported(f"opset {opset} lacks this op")
    if form.op in _ONCE_ATTRIBUTES and opset < _ONCE_ATTRIBUTES[form.op][0]:
        _inputs_to_attributes(form, schema, opset)
    if form.attributes:
        _fit_attributes(form, op, schema, opset)
    if op == "MeanVarianceNormalization":  # The checker's full check does not fill this default in.
        form.attributes.setdefault("axes", schema.defaults["axes"])
    _check_ports(form, schema, opset)
    return form


def _inputs_to_attributes(form: Form, schema: Schema, opset: int) -> None:
    for position, name in enumerate(_ONCE_ATTRIBUTES[form.op][1], 1):
        if name and position < len(form.inputs) and (value := form.inputs[position]):
            if (array := value.array()) is None:
                raise Unsupported(f"opset {opset} needs its {name} to be constant")
            items, kind = array.reshape(-1).tolist(), schema.kinds[name]
            if items or name in schema.required:
                form.attributes[name] = items[0] if kind in (FLOAT, INT) else tuple(items)
            form.inputs[position] = None
    while form.inputs[-1] is None:
        form.inputs.pop()


def _fit_attributes(form: Form, op: str, schema: Schema, opset: int) -> None:
    """Leave out those at their defaults. One that this version lacks must ask for what it does anyway."""
    pinned = schema_of(op, OPSET)
    implied = (pinned.defaults if pinned else {}) | _OLD_BEHAVIOUR.get(op, {})
    for name, value in list(form.attributes.items()):
        is_known = name in schema.kinds
        if same_attribute(value, (schema.defaults if is_known else implied).get(name)):
            del form.attributes[name]
        elif not is_known or (
            isinstance(value, str) and opset < _NEW_VALUES.get((op, name), {}).get(value, 0)
        ):
            raise Unsupported(f"opset {opset} lacks {name}={value!r:.60}")
        elif opset < 11 and name in ("axis", "axes") and "." not in op:
            form.attributes[name] = _from_the_front(form, value)


def _from_the_front(form: Form, axes: int | tuple[int, ...]) -> int | tuple[int, ...]:
    """Before opset 11 no axis may be negative."""
    if isinstance(axes, tuple):
        return tuple(axis if axis >= 0 else axis + _rank(form) for axis in axes)
    return axes if axes >= 0 or form.op == "OneHot" else axes + _rank(form)


def _rank(form: Form) -> int:
    return (form.outputs[0] if form.op == "Unsqueeze" else form.operand(0)).rank


def _check_ports(form: Form, schema: Schema, opset: int) -> None:
    for k, port in enumerate(schema.inputs):
        if not (port.optional or port.variadic or (k < len(form.inputs) and form.inputs[k])):
            raise Unsupported(f"opset {opset} needs its input {k}")
    results = [value if not value.index or is_kept(value) else None for value in form.outputs]
    for side, ports, values in ("input", schema.inputs, form.inputs), ("output", schema.outputs, results):
        for k, value in enumerate(values):
            if value is None:
                continue
            if (found := port_at(ports, k)) is None:
                raise Unsupported(f"opset {opset} lacks its {side} {k}")
            if not found.valid & (bit := type_bit(value.fact)):
                what = value.fact.type if value.fact.kind == "tensor" else f"a {value.fact.kind}"
                raise Unsupported(f"in opset {opset} its {side} {k} cannot be {what}")
            form.runs = form.runs and bool(found.runs & bit)


def _require(holds: object, opset: int, what: str) -> None:
    if not holds:
        raise Unsupported(f"opset {opset} lacks {what}")


def _attention(form: Form, opset: int) -> None:
    """Before opset 24 a mask that is shorter than the keys is not padded."""
    mask, past = (*form.inputs[3:5], None, None)[:2]
    if mask and mask.fact.shape:
        keys = form.operand(1).shape[-2] + (past.shape[-2] if past else 0)
        _require(bounds(keys - mask.shape[-1])[0] <= 0 or mask.shape[-1] == 1, opset, "short masks")


def _batch_normalization(form: Form, opset: int) -> None:
    _require(not form.attributes.get("training_mode"), opset, "this training mode")
    form.outputs = form.outputs[:1]
    _require(len({value.fact.type for value in form.inputs if value}) == 1, opset, "mixed types")


def _dft(form: Form, opset: int) -> None:
    if len(form.inputs) < 3:
        form.attributes["axis"] = form.operand(0).rank - 2


def _dropout(form: Form, opset: int) -> None:
    _require(not any(value.is_used for value in form.outputs[1:]), opset, "boolean masks")
    form.outputs = form.outputs[:1]


def _gemm(form: Form, opset: int) -> None:
    shapes = [form.operand(k).fact.shape for k in (0, 1)]
    _require(all(shape is None or len(shape) == 2 for shape in shapes), opset, "ranks other than 2")


def _grid_sample(form: Form, opset: int) -> None:
    _require(len(form.operand(0).fact.shape or range(4)) == 4, opset, "samples of other than images")
    if (mode := form.attributes.get("mode", "linear")) != "nearest":
        form.attributes["mode"] = f"bi{mode}"


def _loop(form: Form, opset: int) -> None:
    _require(len(form.inputs) > 2, opset, "loops that carry no value")


def _mod(form: Form, opset: int) -> None:
    is_float = (type := form.operand(0).fact.type) and type.is_float
    _require(form.attributes.get("fmod") or not is_float, opset, "fmod=0 for floats")


def _pool(form: Form, opset: int) -> None:
    """Before opset 22 shape inference counts a last window that starts in the padding, unlike runtimes."""
    attributes, kernel = form.attributes, form.attributes["kernel_shape"]
    if attributes.get("ceil_mode"):
        pads = attributes.get("pads") or ()
        ones, old, new = (1,) * len(kernel), form.operand(0).fact.shape, form.outputs[0].fact.shape
        steps = zip(
            kernel, attributes.get("strides") or ones, attributes.get("dilations") or ones, strict=False
        )
        for k, (width, stride, dilation) in enumerate(steps if old and new else ()):
            room = form.operand(0).shape[2 + k] + sum(pads[k :: len(kernel)]) - (width - 1) * dilation - 1
            agrees = not isinstance(room, int) or -(-room // stride) + 1 == form.outputs[0].shape[2 + k]
            _require(agrees or attributes.get("auto_pad", "NOTSET") != "NOTSET", opset, "this rounding")


def _pow(form: Form, opset: int) -> None:
    _require(len({value.fact.type for value in form.inputs if value} - {None}) < 2, opset, "mixed types")


def _quantization(form: Form, opset: int) -> None:
    """Before opset 13 a tensor has one scale, and before 23 the scale has the type of the real values."""
    scale, attributes = form.operand(1), form.attributes
    real, codes = (form.operand(0), form.outputs[0])[:: 1 if form.op == "QuantizeLinear" else -1]
    if opset < 13:
        _require(scale.shape in ((), (1,)), opset, "a scale for each channel")
        attributes.pop("axis", None)
    if None not in (real.fact.type, scale.fact.type) and (opset >= 19 or real.type is not ElementType.INT32):
        _require(real.type is scale.type, opset, "a scale of another type")
    if real is form.outputs[0] or len(form.inputs) > 2 or codes.fact.type is ElementType.UINT8:
        attributes.pop("output_dtype", None)


def _reshape(form: Form, opset: int) -> None:
    """Before opset 14 a 0 copies the input's dim, which is harmless if that is 0 as well."""
    if form.attributes.get("allowzero"):
        old, new = form.operand(0).fact.shape or (), form.outputs[0].shape
        is_safe = all(bounds(dim)[0] > 0 or old[k : k + 1] == (dim,) for k, dim in enumerate(new))
        _require(is_safe, opset, "allowzero=1")
        del form.attributes["allowzero"]


def _resize(form: Form, opset: int) -> None:
    """Before opset 11 there is one way to find a source pixel, and before 10 an image can only grow."""
    attributes, scales = form.attributes, form.inputs[2] if len(form.inputs) == 3 else None
    factors = scales and scales.array()
    grows = factors is not None and bool((factors >= 1).all())
    mode, rounding = attributes.get("mode", "nearest"), attributes.pop("nearest_mode", "")
    is_old = mode == "linear" or (mode == "nearest" and rounding == "floor" and grows)
    coordinates = attributes.pop("coordinate_transformation_mode", "")
    _require(
        scales and is_old and coordinates == "asymmetric" and (grows or opset == 10), opset, "these modes"
    )
    form.op, form.inputs = "Resize" if opset == 10 else "Upsample", [form.inputs[0], scales]


def _scatter_elements(form: Form, opset: int) -> None:
    form.op = "Scatter"


def _slice(form: Form, opset: int) -> None:
    if len(form.inputs) > 4:
        _require(set(known_ints(form.operand(4))) <= {1}, opset, "steps")
        form.inputs.pop()


def _softmax(form: Form, opset: int) -> None:
    """Before opset 13 these work on all axes from `axis` on, as one."""
    x, axis = form.operand(0), form.attributes.setdefault("axis", -1)
    is_last = axis == -1 or all(dim == 1 for dim in x.shape[normal_axis(axis, x.rank) + 1 :])
    _require(is_last, opset, "the form for an inner axis")


def _split(form: Form, opset: int) -> None:
    """From opset 18 the number of parts is stated. Before it, they must be equal."""
    if opset >= 18:
        if len(form.inputs) == 1:
            form.attributes["num_outputs"] = len(form.outputs)
    elif count := form.attributes.pop("num_outputs", None):
        size = form.operand(0).shape[form.attributes.get("axis", 0)]
        _require(size % count == 0, opset, "parts that may differ in size")


def _variadic(form: Form, opset: int) -> None:
    _require(len({value.fact.shape for value in form.inputs if value}) == 1, opset, "broadcasting")


# For each op: the opset from which it has its present meaning, and what must change before that.
_OLDER: dict[str, tuple[int, Callable[[Form, int], None]]] = {
    **dict.fromkeys(["DequantizeLinear", "QuantizeLinear"], (23, _quantization)),
    **dict.fromkeys(["Hardmax", "LogSoftmax", "Softmax"], (13, _softmax)),
    **dict.fromkeys(["Max", "Mean", "Min", "Sum"], (8, _variadic)),
    **dict.fromkeys(["AveragePool", "LpPool", "MaxPool"], (22, _pool)),
    "Attention": (24, _attention),
    "BatchNormalization": (14, _batch_normalization),
    "DFT": (20, _dft),
    "Dropout": (10, _dropout),
    "Gemm": (29, _gemm),
    "GridSample": (20, _grid_sample),
    "Loop": (11, _loop),
    "Mod": (28, _mod),
    "Pow": (12, _pow),
    "Reshape": (14, _reshape),
    "Resize": (11, _resize),
    "ScatterElements": (11, _scatter_elements),
    "Slice": (10, _slice),
    "Split": (OPSET + 1, _split),
}
