"""Gives every value one rank, which runtimes need, where an If or a Squeeze leaves that open.

`x.squeeze(axis)` on a free axis is exported as an If whose branches differ in rank. The nodes that
follow it move into both branches, up to where the ranks agree again. Often they fit only one rank, and
then the If becomes that branch.
"""

import numpy as np

from graphferry.errors import InvalidModelError
from graphferry.graph import Expr, Graph, Node, Value, bounds, replace_value
from graphferry.graph._graph import copy_node
from graphferry.opset import Builder, OpSet
from graphferry.opset._apply import infer_node
from graphferry.opset._facts.control import BRANCHES, DEAD_BRANCH, DeadBranch, taken_branch
from graphferry.passes._fold import fold_node
from graphferry.passes._prune import prune

_MAX_NESTING = 6  # Each level may double the nodes.
_MAX_FREE_AXES = 3


def needs_rank(node: Node) -> bool:
    """Whether a node is one of those that this pass rewrites."""
    if DEAD_BRANCH in node.rt_info:
        return True
    if node.op not in ("If", "Squeeze") or not any(_is_open(v) and v.consumers for v in node.outputs):
        return False
    if node.op == "Squeeze":
        return not any(node.inputs[1:]) and 0 < len(_free_axes(node)) <= _MAX_FREE_AXES
    return not any(value and _is_open(value) for value in node.inputs)


def _is_open(value: Value) -> bool:
    return value.fact.shape is None and value.fact.kind == "tensor"


def _free_axes(squeeze: Node) -> list[int]:
    shape = squeeze.inputs[0] and squeeze.inputs[0].fact.shape
    return [k for k, dim in enumerate(shape or ()) if isinstance(dim, Expr) and bounds(dim)[0] <= 1]


class _Branch:
    """A copy of one branch, to which the nodes that follow the If are appended."""

    def __init__(self, node: Node, name: str) -> None:
        self.graph: Graph = node.attributes[name].copy()
        self.twins = dict(zip(node.outputs, self.graph.outputs, strict=True))
        self.twins.update(zip(filter(None, node.inputs[1:]), self.graph.inputs, strict=True))

    def append(self, node: Node, ops: OpSet) -> None:
        infer_node(self.graph.insert(copy_node(node, self.twins)), ops)


class _Merger:
    """Works out an If that also does the work of the nodes which read its open results."""

    def __init__(self, node: Node) -> None:
        self.branches = {name: _Branch(node, name) for name in BRANCHES}
        self.operands = list(node.inputs)
        self.nodes = {node: None}
        self._readers: dict[Value, int] = {}  # For each open value, the uses that are still outside.
        self._note_results(node)

    @property
    def is_closed(self) -> bool:
        return not self._readers

    def reads_from(self, node: Node) -> bool:
        return any(value and value.node in self.nodes for value in node.inputs)

    def absorb(self, node: Node, ops: OpSet) -> DeadBranch | None:
        for value in dict.fromkeys(filter(None, node.inputs)):
            if value not in self.branches["then_branch"].twins:
                self.operands.append(value)
                for branch in self.branches.values():
                    branch.twins[value] = branch.graph.add_input("", value.fact)
            elif value in self._readers and (left := self._readers.pop(value) - 1):
                self._readers[value] = left
        for name, branch in self.branches.items():
            try:
                branch.append(node, ops)
            except InvalidModelError as error:
                return DeadBranch(name, error)
        self.nodes[node] = None
        self._note_results(node)
        return None

    def _note_results(self, node: Node) -> None:
        for value in node.outputs:
            if value.is_used and not _agree([branch.twins[value] for branch in self.branches.values()]):
                self._readers[value] = len(value._uses)

    def results(self) -> list[Value]:
        """The values that are read from outside. The branches now return their twins."""
        made = (value for node in self.nodes for value in node.outputs)
        results = [value for value in made if any(user not in self.nodes for user in value._uses)]
        for branch in self.branches.values():
            branch.graph.set_outputs([branch.twins[value] for value in results])
        return results


def _agree(values: list[Value]) -> bool:
    return not any(map(_is_open, values)) and len({len(value.fact.shape or ()) for value in values}) == 1


class RankResolver:
    """One run of the pass."""

    def __init__(self, ops: OpSet, depth: int = 0) -> None:
        self.warnings: list[str] = []
        self._ops, self._depth = ops, depth

    def run(self, graph: Graph) -> bool:
        """Rewrite a graph whose facts are inferred, and say whether it changed."""
        changed = False
        for original in graph:
            pending = [original]
            while pending:
                if (node := pending.pop()).graph is None:
                    continue
                if changed:
                    infer_node(node, self._ops)
                created = fold_node(node) if node.op == "If" and taken_branch(node) else None
                if created is None and needs_rank(node):
                    created = self._resolve(node)
                    if created is None:
                        return changed  # What follows has no rank either.
                if created is not None:
                    changed = True
                    pending += reversed(created)
                elif node.attributes and self._run_inside(node):
                    changed = True
                    pending += [node] if node.op == "If" else []  # It may have lost a branch.
        return changed

    def _run_inside(self, node: Node) -> bool:
        changed = False
        for name, subgraph in node.attributes.items():
            if isinstance(subgraph, Graph):
                try:
                    changed |= self.run(subgraph)
                except InvalidModelError as error:
                    if node.op != "If":
                        raise
                    self._drop_branch(node, DeadBranch(name, error))
                    return True
        if changed:
            infer_node(node, self._ops)
        return changed

    def _resolve(self, node: Node) -> list[Node] | None:
        """The nodes that take a node's place, or None if its rank stays open."""
        if node.op == "Squeeze":
            return self._squeeze(node)
        if isinstance(dead := node.rt_info.get(DEAD_BRANCH), DeadBranch):
            return self._drop_branch(node, dead)
        if self._depth >= _MAX_NESTING:
            return None
        merger, last = _Merger(node), node
        while not merger.is_closed and not last._next._is_sink:
            last = last._next
            if merger.reads_from(last) and (dead := merger.absorb(last, self._ops)):
                return self._drop_branch(node, dead)
        results, inner = merger.results(), RankResolver(self._ops, self._depth + 1)
        for name, branch in merger.branches.items():
            try:
                prune(branch.graph)
                inner.run(branch.graph)
            except InvalidModelError as error:
                return self._drop_branch(node, DeadBranch(name, error))
        pairs = zip(*(branch.graph.outputs for branch in merger.branches.values()), strict=True)
        if not all(_agree(list(pair)) for pair in pairs):
            return None
        self.warnings += inner.warnings
        self._merge(merger, results, last._next)
        return []

    def _merge(self, merger: _Merger, results: list[Value], before: Node) -> None:
        first, *absorbed = merger.nodes
        graph, branches = first.graph, {name: branch.graph for name, branch in merger.branches.items()}
        assert graph is not None
        merged = Node("If", merger.operands, branches, outputs=len(results), name=first.name)
        merged.captures, merged.rt_info = len(merger.operands) - 1, first.rt_info
        infer_node(graph.insert(merged, before), self._ops)
        for old, new in zip(results, merged.outputs, strict=True):
            replace_value(old, new)
        for node in reversed([first, *absorbed]):
            graph.remove(node)

    def _drop_branch(self, node: Node, dead: DeadBranch) -> list[Node]:
        """The source would fail whenever it took that branch, so no result of a sound run changes."""
        reason = str(dead.fault).partition("\n")[0]
        self.warnings.append(f"{node}: its {dead.name} was left out, as it could only fail: {reason}")
        op = Builder._replacing(node, self._ops)
        node.set_inputs([op.constant(np.array(dead.name != "then_branch")), *node.inputs[1:]])
        infer_node(node, self._ops)
        return [node]

    def _squeeze(self, node: Node) -> list[Node]:
        """With no axes given, whether a free axis goes is a condition like any other."""
        x, op = node.inputs[0], Builder._replacing(node, self._ops)
        assert x is not None
        ones = [k for k, dim in enumerate(x.shape) if dim == 1]
        return op.commit([_squeezing(op, x, _free_axes(node), ones)])


def _squeezing(op: Builder, x: Value, free: list[int], ones: list[int]) -> Value:
    if not free:
        return op.Squeeze(x, ones) if ones else x
    branches = {}
    for name, more in zip(BRANCHES, (free[:1], []), strict=True):
        branch = branches[name] = Graph(name)
        branch.set_outputs(
            [_squeezing(op.within(branch), branch.add_input("", x.fact), free[1:], ones + more)]
        )
    return op.call("If", op.Equal(op.dim(x, free[0]), 1), x, captures=1, **branches)
