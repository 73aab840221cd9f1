"""The builder that IR's lowerings are given. It writes only what the chosen release and device read."""

from collections.abc import Sequence
from typing import Any

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Operand, Target
from graphferry_ir._older_ops import OLDER_FORMS
from graphferry_ir._releases import first_with_op, first_with_type, release_of
from graphferry_ir._workarounds.kernels._inline import mangled_strings

_ON_STRINGS = ("StringTensorPack", "StringTensorUnpack")
_MOVERS = frozenset(
    """Broadcast Concat DepthToSpace Gather GatherElements GatherND Pad Reshape ScatterElementsUpdate
    ScatterNDUpdate Slice SpaceToDepth Squeeze Tile Transpose Unsqueeze VariadicSplit""".split()
)


class IrTarget(Target):
    """An op that is too new takes its older form. If it has none the lowering declines, for the next rule."""

    def becomes(self, op_type: str, /, *inputs: Operand, **attributes: Any) -> Value:
        is_checked = self.options.get("openvino") or op_type in _ON_STRINGS or _moves_strings(op_type, inputs)
        return (self.call if is_checked else super().becomes)(op_type, *inputs, **attributes)

    def many(
        self,
        op_type: str,
        outputs: Sequence[Fact | ElementType | None],
        /,
        *inputs: Operand,
        **attributes: Any,
    ) -> tuple[Value, ...]:
        if _moves_strings(op_type, inputs) and mangled_strings.is_on(self.options):
            raise Unsupported
        if op_type in _ON_STRINGS and self.options.get("device") == "GPU":
            raise Unsupported("OpenVINO's GPU device has no ops on strings")
        if not self.options.get("openvino"):
            return super().many(op_type, outputs, *inputs, **attributes)
        release = release_of(self.options)
        if first_with_op(op_type, attributes.get("version")) > release:
            if op_type not in OLDER_FORMS:
                raise Unsupported(f"OpenVINO {release} has no {op_type} op")
            return OLDER_FORMS[op_type](self, outputs, *inputs, **attributes)
        results = super().many(op_type, outputs, *inputs, **attributes)
        for type in map(_type, (*inputs, *results)):
            if first_with_type(type) > release:
                raise Unsupported(f"OpenVINO {release} has no {type} type")
        return results


def _moves_strings(op_type: str, inputs: Sequence[Operand]) -> bool:
    return op_type in _MOVERS and _type(inputs[0]) is ElementType.STRING


def _type(x: Operand) -> ElementType | None:
    return x.fact.type if isinstance(x, Value) else None
