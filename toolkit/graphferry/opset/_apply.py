"""Applies rules to graphs: replacing one node, and inferring the facts of all."""

from collections.abc import Callable, Sequence

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Graph, Node, Value
from graphferry.opset._builder import Builder, trial_facts
from graphferry.opset._facts.control import can_run
from graphferry.opset._facts.inference import blame, infer_outputs
from graphferry.opset._rule_sets import OpSet


def try_rule(
    node: Node,
    ops: OpSet,
    rule: Callable[[Builder], Sequence[Value | None]],
    *,
    absorbed: Sequence[Node] = (),
) -> list[Node] | Unsupported:
    """Replace a node by what `rule` builds. Returns the new nodes, or why it declined and changed nothing."""
    op = Builder._replacing(node, ops)
    try:
        return op.commit(rule(op), absorbed)
    except Unsupported as reason:
        op.discard()
        return reason.with_traceback(None)  # Its frames would keep the discarded nodes alive.


def decompose(node: Node, ops: OpSet) -> list[Node] | None:
    """Replace a node by the first of its decompositions that does not decline. Returns the new nodes."""
    for rule in ops.own("decomposition", node.op):
        try:
            created = try_rule(node, ops, lambda op: op._apply(rule))  # noqa: B023
        except InvalidModelError as error:
            raise blame(node, error) from error
        if isinstance(created, list):
            return created
    return None


def infer_node(node: Node, ops: OpSet) -> None:
    """Give the outputs of one node their facts."""
    infer_outputs(node, ops, trial_facts, 0)


def infer_facts(graph: Graph, ops: OpSet) -> None:
    """Give every value its fact, starting afresh from the graph's inputs and constants."""
    for node in graph:
        decompositions = ops.own("decomposition", node.op) if node.domain else ()
        if decompositions and decompositions[0].at_once and decompose(node, ops) is not None:
            continue
        infer_outputs(node, ops, trial_facts, 0)
        if node.attributes:
            for subgraph in node.subgraphs:
                if any(inner.domain for inner in subgraph.walk()) and can_run(node, subgraph):
                    infer_facts(subgraph, ops)
