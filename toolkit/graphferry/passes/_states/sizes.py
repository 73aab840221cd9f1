"""Takes the sizes that a decoder computes from its inputs, so that no cache is read for its shape."""

import functools
from collections.abc import Callable

from graphferry.graph import Dim, ElementType, Expr, Graph, Node, Tensor, Value, bounds, replace_value
from graphferry.graph._dim import _Symbol
from graphferry.opset import Builder, OpSet
from graphferry.passes._prune import prune
from graphferry.passes._states.ports import LENGTH, Ports, is_known

_TOTAL = Expr.symbol("total")
_SMALL = 64


def size_builder(op: Builder, ports: Ports) -> Callable[[Dim], Value]:
    """A function that computes a known dim as a vector of one element. Only the past needs the mask."""
    places = {"batch": (ports.tokens, 0), "length": (ports.tokens, 1), "total": (ports.mask, 1)}

    @functools.cache
    def build(dim: Dim) -> Value:
        if isinstance(dim, int):
            return op.constant([dim])
        if "past" in dim.symbols:
            return build(dim.substitute({"past": _TOTAL - LENGTH}))
        terms = []
        for monomial, coefficient in sorted(dim._terms.items(), key=str):
            factors = [build(coefficient)] if coefficient != 1 or not monomial else []
            for atom, power in sorted(monomial, key=str):
                if isinstance(atom, _Symbol):
                    value, axis = places[atom.name]
                    factors += [op.Gather(op.Shape(value), [axis])] * power
                else:
                    factors += [_call(op, atom.function, build(atom.left), build(atom.right))] * power
            terms.append(functools.reduce(op.Mul, factors))
        return functools.reduce(op.Add, terms)

    return build


def _call(op: Builder, function: str, a: Value, b: Value) -> Value:
    return op.Div(op.Sub(a, op.Mod(a, b)), b) if function == "//" else op.call(function.capitalize(), a, b)


def _known_dims(value: Value) -> tuple[Dim, ...] | None:
    dims = value.fact.dims
    return dims if dims and value.type.is_integer and all(map(is_known, dims)) else None


def reroute_sizes(graph: Graph, ports: Ports, ops: OpSet) -> None:
    """Compute each known size once, at the start. Reshapes get constant targets where 0 and -1 will do."""
    nodes = list(graph)
    op = Builder(graph, ops, nodes[0])
    size = size_builder(op, ports)

    @functools.cache
    def vector(dims: tuple[Dim, ...], shape: tuple[int, ...], type: ElementType) -> Value:
        flat = op.dims(*map(size, dims))
        return op.cast(flat if flat.shape == shape else op.Reshape(flat, op.dims(shape), allowzero=1), type)

    for node in nodes:
        if node.outputs and _known_dims(node.outputs[0]):
            continue
        if node.op == "Reshape" and (target := _constant_target(node)):
            node.attributes["allowzero"] = 0
            node.set_inputs([node.inputs[0], op.constant(target)])
        node.set_inputs(
            [
                vector(dims, x.fact.static_shape, x.type) if x and (dims := _known_dims(x)) else x
                for x in node.inputs
            ]
        )
    prune(graph)


def _constant_target(node: Node) -> list[int] | None:
    x, target = node.inputs
    before, after = x and x.fact.shape, node.outputs[0].fact.shape
    if not before or not after or not target or target.fact.value:
        return None
    if any(bounds(dim if isinstance(dim, int) else dim.substitute(_LEAST))[0] < 1 for dim in after):
        return None
    sizes = [
        dim if isinstance(dim, int) else 0 if before[k : k + 1] == (dim,) else -1
        for k, dim in enumerate(after)
    ]
    return sizes if sizes.count(-1) <= 1 else None


_LEAST = {"batch": 1, "length": 1, "past": 0}


def merge_duplicates(graph: Graph, among: Callable[[Value], bool]) -> None:
    """Keep one of each set of nodes that compute the same. Exporters repeat a mask for each layer."""
    first: dict[object, Node] = {}
    for node in graph:
        if not all(map(among, node.outputs)) or node.subgraphs:
            continue
        tensor = node.outputs[0].fact.value if node.is_constant else None
        attributes = tuple((k, _identity(v)) for k, v in sorted(node.attributes.items()))
        key = _identity(tensor) if tensor else (node.op, node.inputs, attributes, len(node.outputs))
        if (twin := first.setdefault(key, node)) is not node:
            for old, new in zip(node.outputs, twin.outputs, strict=True):
                replace_value(old, new)
            graph.remove(node)


def _identity(item: object) -> object:
    if isinstance(item, Tensor) and item.size <= _SMALL and not item.layout and item.type.bits >= 8:
        return item.type, item.shape, item.numpy().tobytes()
    return item
