"""Rewrites sequences and optionals into the tensors that they hold.

The ops on them are simply decomposed. This module carries them across the borders of subgraphs.
"""

from collections.abc import Sequence
from contextlib import closing

from graphferry.errors import Unsupported
from graphferry.graph import Dim, Graph, Node, Value, replace_value
from graphferry.opset import Builder, OpSet
from graphferry.opset._apply import decompose, infer_node, try_rule
from graphferry.opset._facts.control import DEAD_BRANCH, taken_branch
from graphferry.opset._sequences import UNPACKED, Stack, is_unpacked, items_of, spelling
from graphferry.passes._control_flow.edits import at_start, capture, like
from graphferry.passes._control_flow.encodings import TensorEncoding, form_in_loop, form_of
from graphferry.passes._control_flow.lists import OpenLists
from graphferry.passes._fold import fold_node

SEQUENCE_OPS = frozenset(
    """ConcatFromSequence Optional OptionalGetElement OptionalHasElement SequenceAt SequenceConstruct
    SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap SplitToSequence""".split()
)


def resolve_sequences(graph: Graph, ops: OpSet) -> bool:
    """Resolve what the facts allow, in one sweep, and say whether that was anything."""
    with closing(OpenLists(ops)) as lists:
        return _sweep(graph, ops, lists)


def _sweep(graph: Graph, ops: OpSet, lists: OpenLists) -> bool:
    changed = False
    for original in graph:
        pending = [original]
        while pending:
            node = pending.pop()
            if not any(value.is_used for value in node.outputs):
                continue
            infer_node(node, ops)
            if lists.absorb(node):
                changed = True
                continue
            created = fold_node(node) if node.op != "If" or taken_branch(node) else None
            if created is None and node.op in SEQUENCE_OPS - UNPACKED:
                created = decompose(node, ops)
            elif created is None and node.subgraphs and DEAD_BRANCH not in node.rt_info:
                changed |= _resolve_inside(node, ops)
                created = _cross_borders(node, ops)
            if created is not None:
                changed = True
                pending += reversed(created)
    return changed


def _resolve_inside(node: Node, ops: OpSet) -> bool:
    changed, first = False, len(node.inputs) - node.captures
    captured = zip(*(g.inputs[len(g.inputs) - node.captures :] for g in node.subgraphs), strict=True)
    for outer, inners in zip(node.inputs[first:], captured, strict=True):
        if outer and is_unpacked(outer) and any(inner.is_used for inner in inners):
            twins = _pass_in(node, _ready_for(node, outer, inners, ops), ops)
            for inner, twin in zip(inners, twins, strict=True):
                replace_value(inner, twin)
            changed = True
    for subgraph in node.subgraphs:
        changed |= resolve_sequences(subgraph, ops)
    if changed:
        infer_node(node, ops)
    return changed


def _ready_for(node: Node, outer: Value, inners: Sequence[Value], ops: OpSet) -> Value:
    """A list that a loop indexes is stacked before the loop, or it would be on every iteration."""
    readers = [reader for inner in inners for reader in inner.consumers if reader.op == "SequenceAt"]
    if node.op == "If" or all(reader.inputs[1] and reader.inputs[1].fact.value for reader in readers):
        return outer
    op = Builder._replacing(node, ops)
    try:
        return Stack.of(op, outer).sequence(op) if items_of(outer) else outer
    except Unsupported:
        op.discard()
        return outer


def _pass_in(node: Node, value: Value, ops: OpSet) -> list[Value]:
    """Capture the tensors of a value, and spell it anew at the start of each subgraph."""
    if not is_unpacked(value):
        return capture(node, value)
    builders, producer = [at_start(subgraph, ops) for subgraph in node.subgraphs], spelling(value)
    parts = [part and _pass_in(node, part, ops) for part in producer.inputs]
    return [
        op.call(producer.op, *(part and part[k] for part in parts), **producer.attributes)
        for k, op in enumerate(builders)
    ]


def _cross_borders(node: Node, ops: OpSet) -> list[Node] | None:
    """Replace an If or a Loop that returns structures by one that returns only tensors."""
    if node.op not in _CROSSINGS or all(value.fact.kind == "tensor" for value in node.outputs):
        return None
    attributes = node.attributes
    node.attributes = {key: value.copy() for key, value in attributes.items()}
    created = try_rule(node, ops, lambda op: _CROSSINGS[node.op](op, node, ops))
    if isinstance(created, list):
        return created
    node.attributes = attributes
    return None


def _leave_if(op: Builder, node: Node, ops: OpSet) -> list[Value]:
    then, otherwise = node.subgraphs
    forms = [form_of(a).join(form_of(b)) for a, b in zip(then.outputs, otherwise.outputs, strict=True)]
    for branch in node.subgraphs:
        branch.set_outputs(_all_parts(op.within(branch), forms, branch.outputs))
    parts = iter(like(op, node, len(then.outputs), node.inputs[:1]) if then.outputs else ())
    return [form.whole(op, parts) for form in forms]


def _leave_loop(op: Builder, node: Node, ops: OpSet) -> list[Value]:
    """Turn into rows those carried structures that can be, or else all into their parts."""
    initial = [value for value in node.inputs[2 : len(node.inputs) - node.captures] if value]
    steady = {dim for value in node.inputs if value for dim in value.fact.shape or ()}
    appends = {
        k: append
        for k, value in enumerate(initial)
        if node.outputs[k].fact.kind == "sequence"
        and is_unpacked(value)
        and (append := _append(node, k, steady))
    }
    return _stack_rows(op, node, initial, appends) if appends else _carry_parts(op, node, initial, ops)


def _append(loop: Node, k: int, steady: set[Dim]) -> Node | None:
    """Find the node by which each iteration appends to a carried sequence one tensor of the same shape."""
    body: Graph = loop.attributes["body"]
    before, after = body.inputs[2 + k], body.outputs[1 + k]
    append = after.node
    if append is None or append.op != "SequenceInsert" or any(append.inputs[2:]) or after.consumers:
        return None
    if list(before._uses) != [append] or body.outputs.count(after) > 1:
        return None
    shape = item.fact.shape if (item := append.inputs[1]) else None
    return append if shape is not None and all(isinstance(d, int) or d in steady for d in shape) else None


def _stack_rows(op: Builder, node: Node, initial: list[Value], appends: dict[int, Node]) -> list[Value]:
    """Make a stack of rows of each sequence that is only appended to."""
    body: Graph = node.attributes["body"]
    kept = [value for k, value in enumerate(body.outputs, -1) if k not in appends]
    body.set_outputs([*kept, *filter(None, (append.inputs[1] for append in appends.values()))])
    for append in appends.values():
        body.remove(append)
    body.inputs[:] = [value for k, value in enumerate(body.inputs, -2) if k not in appends]
    own = node.inputs[: len(node.inputs) - node.captures]
    made = like(op, node, len(node.outputs), [value for k, value in enumerate(own, -2) if k not in appends])
    results = list(made[: -len(appends)])
    for k, rows in zip(appends, map(Stack, made[-len(appends) :]), strict=True):
        stack = rows if items_of(initial[k]) == [] else Stack.join(op, [Stack.of(op, initial[k]), rows])
        results.insert(k, stack.sequence(op))
    return results


def _carry_parts(op: Builder, node: Node, initial: list[Value], ops: OpSet) -> list[Value]:
    """Carry each structure as tensors. A sequence becomes a padded stack, which each iteration copies."""
    body: Graph = node.attributes["body"]
    count, start = len(initial), at_start(body, ops)
    forms = list(map(form_in_loop, initial, body.outputs[1:]))
    carried, rest = body.inputs[2 : 2 + count], body.inputs[2 + count :]
    del body.inputs[2:]
    for form, before in zip(forms, carried, strict=True):
        parts = [body.add_input("", fact) for fact in form.facts(before.fact)]
        replace_value(before, form.whole(start, iter(parts)))
    body.inputs += rest
    resolve_sequences(body, ops)
    condition, *results = body.outputs
    body.set_outputs([condition, *_all_parts(op.within(body), forms, results), *results[count:]])
    operands = [*node.inputs[:2], *_all_parts(op, forms, initial)]
    outputs = iter(like(op, node, len(body.outputs) - 1, operands))
    return [form.whole(op, outputs) for form in forms] + list(outputs)


def _all_parts(op: Builder, forms: Sequence[TensorEncoding], values: Sequence[Value]) -> list[Value]:
    return [part for form, value in zip(forms, values, strict=False) for part in form.parts(op, value)]


_CROSSINGS = {"If": _leave_if, "Loop": _leave_loop}
