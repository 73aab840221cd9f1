"""Counts the multiply-adds of a graph whose facts are inferred."""

from graphferry.errors import InvalidModelError, PluginError, Unsupported
from graphferry.graph import Dim, Expr, Graph, Node, Value, max_dim
from graphferry.graph._dim import total
from graphferry.opset._builder import Builder
from graphferry.opset._facts.control import can_run
from graphferry.opset._rule_sets import OpSet
from graphferry.opset._rules import Rule
from graphferry.opset._signatures import signature


def graph_cost(graph: Graph, ops: OpSet, depth: int = 0) -> Dim:
    """The sum over a subgraph's nodes."""
    return total(node_cost(node, ops, depth) for node in graph)


def node_cost(node: Node, ops: OpSet, depth: int = 0) -> Dim:
    """The multiply-adds of one run. What cannot be told is an unknown dim, never a number.

    An op costs what its cost rule says, or else what its decomposition costs, or else nothing.
    """
    if node.is_constant or all(value.fact.value for value in node.outputs):
        return 0  # It is worked out while converting.
    if rules := ops.find("cost", node.op):
        return _by_rule(node, rules)
    if node.attributes and node.subgraphs:
        return _of_subgraphs(node, ops, depth)
    if any(rule.elementwise for rule in ops.own("evaluation", node.op)):
        return 0
    for rule in (rules := ops.own("decomposition", node.op)):
        try:
            return _by_decomposition(node, rule, ops, depth)
        except (Unsupported, InvalidModelError):
            continue
    # A standard op that hides a product can be decomposed whenever its operands' ranks are known.
    is_vague = signature(node.op) is None or any(x and x.fact.shape is None for x in node.inputs)
    return Expr.unknown() if rules and is_vague else 0


def is_opaque(node: Node, ops: OpSet) -> bool:
    """Whether nothing says what an op of another domain costs."""
    if node.is_constant or signature(node.op):
        return False
    return not ops.find("cost", node.op) and not ops.own("decomposition", node.op)


def _by_rule(node: Node, rules: tuple[Rule, ...]) -> Dim:
    for rule in rules:
        try:
            cost = rule.call(node, node.inputs)
        except Unsupported:
            continue
        if isinstance(cost, Expr):
            return cost
        if not hasattr(cost, "__index__"):
            raise PluginError(f"plugin {rule.plugin!r}: the cost rule for {node} did not return a dim")
        return int(cost)
    return Expr.unknown()


def _by_decomposition(node: Node, rule: Rule, ops: OpSet, depth: int) -> Dim:
    builder = Builder._replacing(node, ops, depth + 1, trial=True)
    try:
        builder._apply(rule)
        return total([node_cost(part, ops, depth + 1) for part in builder._created])
    finally:
        builder.discard()


def _of_subgraphs(node: Node, ops: OpSet, depth: int) -> Dim:
    """An If costs as much as its dearer branch, and a loop its body times its number of rounds."""
    costs = [graph_cost(subgraph, ops, depth) for subgraph in node.subgraphs if can_run(node, subgraph)]
    if node.op == "If":
        return max_dim(costs[0], costs[-1])
    body = total(costs)
    return body if body == 0 else body * _rounds(node)


def _rounds(node: Node) -> Dim:
    if node.op == "Scan":
        scanned: int = node.attributes["num_scan_inputs"]
        first = node.inputs[-node.captures - scanned]
        if first and first.fact.shape:
            axes: tuple[int, ...] = node.attributes.get("scan_input_axes") or (0,)
            return first.shape[axes[0]]
    elif node.op == "Loop" and (count := node.inputs[0]) and _never_breaks(node):
        for rounds in count.fact.dims or count.ints() or ():
            return max_dim(rounds, 0)
    return Expr.unknown()


def _never_breaks(loop: Node) -> bool:
    body: Graph = loop.attributes["body"]
    first = loop.inputs[1]
    later: Value | None = body.outputs[0]
    while later and later.node and later.node.op == "Identity":
        later = later.node.inputs[0]
    starts = first is None or bool(first.fact.uniform)
    return starts and later is not None and (later is body.inputs[1] or bool(later.fact.uniform))
