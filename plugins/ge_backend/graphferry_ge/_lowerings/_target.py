"""The builder that GE's lowerings are given. It fits operands to the types that each prototype takes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Lowerings, Operand, Target
from graphferry_ge.opdesc._prototypes import PortSpec, Prototype, spread

_F = TypeVar("_F", bound=Callable[..., Any])
_T = ElementType
_WIDER = {
    _T.BOOL: (_T.UINT8, _T.INT32),
    **dict.fromkeys([_T.INT8, _T.UINT8, _T.INT16, _T.UINT16], (_T.INT32, _T.FLOAT)),
    **dict.fromkeys([_T.INT32, _T.UINT32], (_T.INT64, _T.DOUBLE)),
    **dict.fromkeys([_T.FLOAT16, _T.BFLOAT16], (_T.FLOAT,)),
}
_NARROWER = {
    _T.UINT32: (_T.INT32,),
    _T.INT64: (_T.INT32, _T.DOUBLE),
    _T.UINT64: (_T.INT64, _T.INT32),
}
_PRIMITIVE = ("Conv", "MatMul", "BatchMatMul", "NonMaxSuppression")
"""Only these are narrowed to float32. Other ops that lack float64 have a decomposition that keeps it."""


class Ge(Target):
    """Adds GE's ops. An output has the fact of the lowered node's, unless `out` says otherwise.

    A literal takes the type of its port. If an op lacks the element type of its operands, it works in a
    wider one between two casts; where only a narrower one is left, the user is warned.
    """

    def many(
        self,
        op_type: str,
        outputs: Sequence[Fact | ElementType | None],
        /,
        *inputs: Operand,
        **attributes: Any,
    ) -> tuple[Value, ...]:
        prototype = Prototype.find(op_type)
        assert prototype is not None, op_type
        facts = [self._fact(k, out) for k, out in enumerate(outputs)]
        ports = list(zip(spread(prototype.inputs, len(inputs)), inputs, strict=False))
        results = spread(prototype.outputs, len(facts))
        stated = [(port, x.type) for port, x in ports if port.shared and isinstance(x, Value)] or [
            (port, fact.type) for port, fact in zip(results, facts, strict=True) if port.shared and fact.type
        ]
        type = self._carrier(op_type, *stated[0]) if stated else None
        operands = [self._fit(x, port, type) for port, x in ports]
        if not stated or type is stated[0][1]:
            return super().many(op_type, facts, *operands, **attributes)
        wide = [f._replace(type=type) if p.shared else f for p, f in zip(results, facts, strict=True)]
        made = super().many(op_type, wide, *operands, **attributes)
        return tuple(self.op.cast(y, fact.type or y.type) for y, fact in zip(made, facts, strict=True))

    def _fact(self, index: int, out: Fact | ElementType | None) -> Fact:
        if isinstance(out, Fact):
            return out
        fact = self.node.outputs[index].fact
        if fact.kind != "tensor":
            raise Unsupported(f"GE has no {fact.kind} type")
        return Fact(out or self.node.outputs[index].type, fact.shape)

    def _carrier(self, op_type: str, port: PortSpec, type: ElementType) -> ElementType:
        for candidate in (type, *_WIDER.get(type, ())):
            if candidate in port.types:
                return candidate
        is_stuck = type is _T.DOUBLE and op_type.startswith(_PRIMITIVE)
        for candidate in (_T.FLOAT,) if is_stuck else _NARROWER.get(type, ()):
            if candidate in port.types:
                self.op.warn(f"GE's {op_type} takes no {type}, so it works in {candidate}")
                return candidate
        raise Unsupported(f"GE's {op_type} takes no {type}")

    def _fit(self, x: Operand, port: PortSpec, shared: ElementType | None) -> Operand:
        if x is None or not port.types:
            return x
        type = shared if port.shared and shared else port.types[-1]
        if not isinstance(x, Value):
            return self.op.constant(x, type)
        return x if not port.shared and x.type in port.types else self.op.cast(x, type)


class GeTarget(Target):
    """What any plugin's lowering is given: a Ge for the shipped ops, with a Target's rule for facts."""

    def many(
        self,
        op_type: str,
        outputs: Sequence[Fact | ElementType | None],
        /,
        *inputs: Operand,
        **attributes: Any,
    ) -> tuple[Value, ...]:
        first = next((x.fact.type for x in inputs[:1] if isinstance(x, Value)), None)
        if "prototype" in attributes or not first or not Prototype.find(op_type):
            return super().many(op_type, outputs, *inputs, **attributes)
        facts = [
            out if isinstance(out, Fact) else Fact(out or self._type_of(op_type, first)) for out in outputs
        ]
        return Ge(self.op, "ge", self.options).many(op_type, facts, *inputs, **attributes)

    @staticmethod
    def _type_of(op_type: str, first: ElementType) -> ElementType:
        """The type of the first operand, unless the op's result can have only one type."""
        prototype = Prototype.find(op_type)
        types = prototype.outputs[0].types if prototype and prototype.outputs else ()
        return types[0] if len(types) == 1 else first


class GeLowerings(Lowerings):
    """Lowerings that are handed a Ge."""

    def __call__(self, *ops: str) -> Callable[[_F], _F]:
        register = super().__call__(*ops)

        def adapt(function: _F) -> _F:
            @functools.wraps(function)
            def rule(target: Target, *inputs: Value | None, **attributes: Any) -> Any:
                return function(Ge(target.op, "ge", target.options), *inputs, **attributes)

            register(rule)
            return function

        return adapt
