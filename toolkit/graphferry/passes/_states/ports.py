"""The inputs of a decoder: which is which, and the three sizes that all their shapes follow from."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from graphferry.errors import Unsupported
from graphferry.graph import Dim, ElementType, Expr, Fact, Graph, Node, Value, replace_value
from graphferry.opset import Builder, OpSet, infer_facts
from graphferry.passes._states.caches import Cache

BATCH, LENGTH, PAST = (Expr.symbol(name) for name in ("batch", "length", "past"))
TOKENS, MASK, POSITIONS = ROLES = "input_ids", "attention_mask", "position_ids"
PLACES = "cache_position"
"""An input of transformers' models: the places of the new tokens in the cache, whatever the padding."""
_CARRIERS = frozenset("Add Cast Clip Expand Flatten Reshape Slice Squeeze Tile Transpose Unsqueeze".split())
_MAX_KINDS = 16  # A table with no more rows holds kinds of token, not tokens or positions.


class Ports(NamedTuple):
    """The inputs that every decoder has once it is converted."""

    tokens: Value
    mask: Value
    positions: Value
    beams: Value

    @property
    def batch(self) -> Dim:
        return self.tokens.shape[0]


def find_roles(graph: Graph, states: Collection[Value]) -> dict[str, str]:
    """The input that has each role: by its usual name, or else by what the graph does with it."""
    inputs = [x for x in graph.inputs if x not in states and x.is_used and not _holds_places(x)]
    roles = {value.name: value.name for value in inputs if value.name in ROLES}
    unnamed = [x for x in inputs if x.name not in ROLES and x.fact.shape and x.rank == 2]
    tables = {value: table_rows(value) for value in unnamed}
    for value in sorted(unnamed, key=lambda value: -tables[value]):
        if tables[value] > _MAX_KINDS and value.type.is_integer:
            roles.setdefault(POSITIONS if TOKENS in roles else TOKENS, value.name)
        elif not tables[value] and not isinstance(value.shape[1], int):
            roles.setdefault(POSITIONS if _gives_angles(value) else MASK, value.name)
    if TOKENS not in roles:
        raise Unsupported("no input holds token ids")
    if others := [value.name for value in inputs if value.name not in roles.values()]:
        raise Unsupported(
            f"its inputs {', '.join(map(repr, others[:4]))}{' and more' * (len(others) > 4)} are no "
            "token ids, mask, positions or caches (--freeze gives an input a fixed value, and "
            "--stateful INPUT=OUTPUT makes it a state)"
        )
    for name in roles.values():
        value = graph.value(name)
        if value.fact.shape is None or value.rank != 2:
            raise Unsupported(f"its input {name!r} is {value.fact}, not [batch, length]")
        if isinstance(value.shape[1], int):
            raise Unsupported(f"its input {name!r} has the fixed length {value.shape[1]}")
    return roles


def _holds_places(x: Value) -> bool:
    return x.name == PLACES and x.type.is_integer and len(x.fact.shape or ()) == 1


def _readers(value: Value, carriers: Collection[str]) -> Iterator[tuple[Node, Value]]:
    """Each node that reads a value, also behind `carriers`, and the operand that it reads."""
    queue, seen = [value], {value}
    for x in queue:
        for node in x.consumers:
            yield node, x
            if node.op in carriers and node.outputs[0] not in seen:
                seen.add(node.outputs[0])
                queue.append(node.outputs[0])


def table_rows(value: Value) -> int:
    """The rows of the largest table that an input indexes, or 0."""
    tables = [
        node.inputs[0].fact.shape or (0,)
        for node, x in _readers(value, _CARRIERS)
        if node.op_type.startswith("Gather") and node.inputs[0] and node.inputs[1] is x
    ]
    return max([dim for shape in tables for dim in shape[-2:-1] if isinstance(dim, int)], default=0)


def _gives_angles(value: Value) -> bool:
    carriers = _CARRIERS - {"Add"} | {"Concat", "Div", "Einsum", "MatMul", "Mul"}
    return any(node.op in ("Cos", "Sin") for node, _ in _readers(value, carriers))


def bind_ports(graph: Graph, roles: dict[str, str], states: Sequence[Value], ops: OpSet) -> Ports:
    """Give a decoder the usual inputs, with the usual names and types, and then its states."""
    sources = {role: graph.value(name) for role, name in roles.items()}
    batch = 1 if sources[TOKENS].shape[0] == 1 else BATCH
    if isinstance(fixed := sources[TOKENS].shape[0], int) and fixed != 1:
        raise Unsupported(f"its batch has the fixed size {fixed}")
    op = Builder(graph, ops, next(iter(graph), None))
    places = list(filter(_holds_places, graph.inputs))
    graph.inputs.clear()
    for role in ROLES:
        value = graph.add_input(role, Fact(ElementType.INT64, (batch, LENGTH + PAST * (role == MASK))))
        if source := sources.get(role):
            replace_value(source, op.cast(value, source.type))
    graph.add_input("beam_idx", Fact(ElementType.INT32, (batch,)))
    ports = Ports(*graph.inputs)
    for source in places:
        total = op.dim(ports.mask, 1)
        replace_value(
            source, op.cast(op.Range(op.Sub(total, op.dim(ports.tokens, 1)), total, 1), source.type)
        )
    graph.inputs += states
    return ports


def bind_caches(graph: Graph, caches: Sequence[Cache], batch: Dim, ops: OpSet) -> None:
    """Say that caches have one length, and in their other axes the sizes of the rows that are added."""
    for cache in caches:
        shape = [PAST if axis == cache.axis else dim for axis, dim in enumerate(cache.past.shape)]
        if len(shape) == 4 and cache.axis and not isinstance(shape[0], int):
            shape[0] = batch
        cache.past.fact = Fact(cache.past.type, tuple(shape))
    changed = True
    while changed:  # What is learnt of one layer's cache may reveal the shapes in the next.
        infer_facts(graph, ops)
        changed = False
        for cache in caches:
            pairs = zip(cache.past.shape, cache.new.fact.shape or cache.past.shape, strict=True)
            shape = [new if is_known(new) and not is_known(old) else old for old, new in pairs]
            changed |= tuple(shape) != cache.past.shape
            cache.past.fact = Fact(cache.past.type, tuple(shape))


def is_known(dim: Dim) -> bool:
    """Whether a dim follows from the batch and the two lengths."""
    return isinstance(dim, int) or all(symbol in _SYMBOLS for symbol in dim._leaves())


_SYMBOLS = {symbol for size in (BATCH, LENGTH, PAST) for symbol in size._leaves()}
