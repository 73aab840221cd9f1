"""The builder that GE's lowerings are given. It fits operands to the types that each prototype takes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from graphferry.errors import Unsupported
from graphferry.graph import ElementType, Fact, Value
from graphferry.opset import Lowerings, Operand, Target
from graphferry_ge._chips import chip_of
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


class GeTarget(Target):
    """Adds GE's ops, for any plugin's lowering.

    A literal takes the type of its port. If an op lacks the element type of its operands, it works in a
    wider one between two casts; where only a narrower one is left, the user is warned.
    """

    @property
    def chip(self) -> str:
        """The family of chips to write for: "910B", "310P", "310B", or "" for all three."""
        return chip_of(self.options)

    def many(
        self,
        op_type: str,
        outputs: Sequence[Fact | ElementType | None],
        /,
        *inputs: Operand,
        **attributes: Any,
    ) -> tuple[Value, ...]:
        types = [x.fact.type for x in inputs if isinstance(x, Value)]
        if not (prototype := Prototype.find(op_type)) or "prototype" in attributes or None in types:
            return super().many(op_type, outputs, *inputs, **attributes)
        if types and outputs and isinstance(sums := outputs[0], Fact | ElementType):
            prototype = prototype.form(types[0], sums.type if isinstance(sums, Fact) else sums)
        ports = list(zip(spread(prototype.inputs, len(inputs)), inputs, strict=False))
        results = spread(prototype.outputs, len(outputs))
        if len(ports) < len(inputs) or len(results) != len(outputs):  # The writer names the fault.
            return super().many(op_type, outputs, *inputs, **attributes)
        stated = [(port, x.type) for port, x in ports if port.shared and isinstance(x, Value)]
        usual = stated[0][1] if stated else next(iter(types), None)
        facts = [
            out if isinstance(out, Fact) else self._fact(k, out, results[k], usual)
            for k, out in enumerate(outputs)
        ]
        stated += [(p, fact.type) for p, fact in zip(results, facts, strict=True) if p.shared and fact.type]
        type = self._carrier(op_type, *stated[0]) if stated else None
        operands = [self._fit(x, port, type) for port, x in ports]
        if not stated or type is stated[0][1]:
            return super().many(op_type, facts, *operands, **attributes)
        wide = [f._replace(type=type) if p.shared else f for p, f in zip(results, facts, strict=True)]
        made = super().many(op_type, wide, *operands, **attributes)
        return tuple(self.op.cast(y, fact.type or y.type) for y, fact in zip(made, facts, strict=True))

    def _fact(self, index: int, type: ElementType | None, port: PortSpec, usual: ElementType | None) -> Fact:
        """The fact of an output for which none is given: no shape, and the type that its port implies."""
        return Fact(type or (port.types[0] if len(port.types) == 1 else usual))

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


class Ge(GeTarget):
    """The target of the bundled lowerings. An output has the lowered node's fact, unless `out` differs."""

    def _fact(self, index: int, type: ElementType | None, port: PortSpec, usual: ElementType | None) -> Fact:
        output = self.node.outputs[index]
        if output.fact.kind != "tensor":
            raise Unsupported(f"GE has no {output.fact.kind} type")
        return Fact(type or output.type, output.fact.shape)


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
