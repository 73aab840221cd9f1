"""Weights. No op holds its own: each is the `value` of a Const op, which an edge leads to."""

from collections.abc import Mapping, Sequence

from graphferry.errors import InvalidModelError
from graphferry.graph import Tensor
from graphferry_ge.opdesc._descs import PARENT_INDEX, TensorDesc
from graphferry_ge.opdesc._graph import ComputeGraph, Input, OpDesc, Output

CONST_TYPES = ("Const", "Constant")


def const_op(name: str, value: Tensor, format: str = "ND") -> OpDesc:
    """A Const op, which is in no graph yet."""
    op = OpDesc(name, "Const", {"value": value})
    op.add_output("y", TensorDesc(value.type, value.shape, format))
    return op


def constant_inputs(op: OpDesc) -> dict[int, OpDesc]:
    """The Const op behind each input that has one, by the input's position.

    The search passes through a subgraph's Data unless a While changes it, through a constant Enter or
    RefEnter, through a PlaceHolder, and through a Switch that feeds a MatMul.
    """
    found = ((index, _constant_behind(port, op)) for index, port in enumerate(op.inputs))
    return {index: const for index, const in found if const}


def non_constant_inputs(op: OpDesc) -> dict[int, TensorDesc]:
    """The descriptor of each other connected input, by the input's position."""
    constant = constant_inputs(op)
    return {k: port.desc for k, port in enumerate(op.inputs) if port.source and k not in constant}


def get_weights(op: OpDesc) -> list[Tensor]:
    """The values of its constant inputs in order; for a Const, or what stands for one, that one value."""
    if op.type in (*CONST_TYPES, "Data", "PlaceHolder"):
        const = _constant_of(op, through_switch=False)
        return [_value(const)] if const else []
    return [_value(const) for const in constant_inputs(op).values()]


def set_weights(op: OpDesc, weights: Sequence[Tensor] | Mapping[int, Tensor]) -> None:
    """Replace its weights. Nothing is changed if there is an error, nor for others that share a Const.

    A list fills the constant inputs in order, then the unconnected inputs, then new ones. A mapping
    goes by position, where the number of inputs stands for a new one. A Const takes exactly one weight.
    """
    if op.type in CONST_TYPES:
        if len(weights) != 1 or (isinstance(weights, Mapping) and 0 not in weights):
            raise InvalidModelError(f"{op} takes exactly one weight")
        _assign(op, weights[0])
        return
    graph, constant = _graph_of(op), constant_inputs(op)
    if not isinstance(weights, Mapping):
        if len(weights) < len(constant):
            raise InvalidModelError(
                f"{op} has {len(constant)} constant inputs, but got {len(weights)} weights"
            )
        free = [k for k, port in enumerate(op.inputs) if not port.source]
        places = [*constant, *free, *range(len(op.inputs), len(op.inputs) + len(weights))]
        weights = dict(zip(places, weights, strict=False))
    count = len(op.inputs)
    for index in sorted(weights):
        if not 0 <= index <= count:
            raise InvalidModelError(f"{op} has no input {index}")
        if index == count:
            count += 1
        elif op.inputs[index].source and index not in constant:
            raise InvalidModelError(f"input {index} of {op} is fed by something that is not a constant")
    for index in sorted(weights):
        _feed(graph, op, index, weights[index])


def add_constant(op: OpDesc, input: int | str, value: Tensor) -> OpDesc:
    """Feed an unconnected input from a new Const op, and return that."""
    port = op.input(input)
    if port.source:
        raise InvalidModelError(f"the input {port.name!r} of {op} is already connected")
    return _feed(_graph_of(op), op, op.inputs.index(port), value)


def clear_weights(op: OpDesc) -> None:
    """Disconnect its constant inputs, and remove the Const ops that fed nothing else."""
    graph = _graph_of(op)
    for index in constant_inputs(op):
        source = op.inputs[index].source
        op.inputs[index].connect(None)
        if source and source.op.type in CONST_TYPES and not source.readers and not _is_awaited(source.op):
            graph.remove(source.op)


def is_invariant(loop: OpDesc, index: int) -> bool:
    """Whether the body of a While returns one of its inputs as it got it."""
    for op in loop.subgraphs.get("body") or ():
        for position, port in enumerate(op.inputs) if op.type == "NetOutput" else ():
            if dict(port.desc.attributes).get(PARENT_INDEX, position) == index:
                source = port.source
                return bool(source and source.op.type == "Data" and parent_index(source.op) == index)
    return False


def parent_index(data: OpDesc) -> int | None:
    """The input of the owning op that a subgraph's Data op stands for."""
    index = data.attributes.get(PARENT_INDEX)
    return index if type(index) is int else None


def _constant_behind(port: Input, reader: OpDesc) -> OpDesc | None:
    return _constant_of(port.source.op, through_switch=reader.type == "MatMul") if port.source else None


def _constant_of(op: OpDesc | None, *, through_switch: bool) -> OpDesc | None:
    seen = set()
    while op is not None and op.type not in CONST_TYPES:
        if op in seen:
            return None
        seen.add(op)
        if op.type == "PlaceHolder":
            op = op.stands_for
        else:
            source = _passed_on(op, through_switch)
            op = source.op if source else None
    return op


def _passed_on(op: OpDesc, through_switch: bool) -> Output | None:
    """The output whose value an op hands on unchanged."""
    if op.type == "Data":
        owner, index = op.graph.parent if op.graph else None, parent_index(op)
        if owner is None or index is None or not 0 <= index < len(owner.inputs):
            return None
        return owner.inputs[index].source if owner.type != "While" or is_invariant(owner, index) else None
    enters = op.type in ("Enter", "RefEnter") and op.attributes.get("is_constant")
    return op.inputs[0].source if op.inputs and (enters or (through_switch and op.type == "Switch")) else None


def _value(const: OpDesc) -> Tensor:
    value = const.attributes.get("value")
    if not isinstance(value, Tensor):
        raise InvalidModelError(f"{const} has no value")
    return value


def _graph_of(op: OpDesc) -> ComputeGraph:
    if op.graph is None:
        raise InvalidModelError(f"{op} must be in a graph for its weights to be changed")
    return op.graph


def _is_awaited(const: OpDesc) -> bool:
    return any(const in op.control_inputs for op in const.graph or ())


def _assign(const: OpDesc, value: Tensor) -> None:
    const.attributes["value"] = value
    port = const.output()
    port.desc = port.desc._replace(type=value.type, shape=value.shape)
    for op in (const.graph or ()) if port.readers else ():
        for reader in op.inputs:
            if reader.source is port:
                reader.desc = reader.desc._replace(type=value.type, shape=value.shape)


def _feed(graph: ComputeGraph, op: OpDesc, index: int, value: Tensor) -> OpDesc:
    """Change the Const that feeds only this input, or else make a new one."""
    port = op.inputs[index] if index < len(op.inputs) else op.add_input(f"__input{index}")
    source = port.source
    if source and source.op.type in CONST_TYPES and source.readers == 1:
        const = source.op
        const.attributes["value"] = value
        source.desc = source.desc._replace(type=value.type, shape=value.shape)
    else:
        const = graph.add(const_op(graph.unused_name(f"{op.name}_const_{index}"), value, port.desc.format))
    port.connect(const.output(), port.desc._replace(type=value.type, shape=value.shape))
    return const
