"""Gives every value one rank, which runtimes need, where the graph leaves that open.

`x.squeeze(axis)` on a free axis is exported as an If whose branches differ in rank. The nodes that
follow it move into both branches, up to where the ranks agree again. Often they fit only one rank, and
then the If becomes that branch.
"""

from __future__ import annotations

import numpy as np

from graphferry.errors import InvalidModelError
from graphferry.graph import (
    Expr,
    Graph,
    Model,
    Node,
    Value,
    bounds,
    replace_value,
)
from graphferry.graph._graph import copy_node
from graphferry.opset import Builder, OpSet
from graphferry.opset._apply import infer_node
from graphferry.opset._facts.control import BRANCHES, DEAD_BRANCH, DeadBranch, taken_branch
from graphferry.passes._control_flow.assumptions import assume_input_ranks, assume_length, free_list
from graphferry.passes._control_flow.demands import Objection, Unexpected, check, expect, is_open
from graphferry.passes._control_flow.edits import name_after
from graphferry.passes._control_flow.sequences import SEQUENCE_OPS, resolve_sequences
from graphferry.passes._control_flow.states import open_states, settle_states
from graphferry.passes._fold import fold_node
from graphferry.passes._prune import prune
from graphferry.rewrite._context import PassContext

_MAX_NESTING = 6  # Each level may double the nodes.
_MAX_FREE_AXES = 4
_MAX_FAILURES = 16  # Each may have searched the rest of the graph.


def resolve_ranks(model: Model, context: PassContext) -> bool:
    """Rewrite a graph whose facts are inferred, and say whether it changed."""
    graph, ops = model.graph, context.ops
    is_shapeless = any(map(is_open, graph.inputs))
    if not is_shapeless and not any(map(needs_rank, graph.walk())):
        return False
    declared = []
    for k, name in enumerate(graph.output_names):
        if is_open(graph.outputs[k]) and (rank := model.output_ranks.get(name)) is not None:
            expect(graph, k, rank, f"the output {name!r} is declared with rank {rank}")
            declared.append(graph.outputs[k].node)
    resolver = RankResolver(ops)
    changed = (is_shapeless and assume_input_ranks(graph, ops, context.note)) or resolver.run(graph)
    for node in filter(None, declared):
        fold_node(node)
    for message in resolver.warnings:
        context.warn(message)
    for message in resolver.notes:
        context.note(message)
    return changed


def needs_rank(node: Node) -> bool:
    """Whether a node is one of those that this pass rewrites."""
    if DEAD_BRANCH in node.rt_info or free_list(node) or open_states(node):
        return True
    if node.op not in ("If", "Squeeze") or not any(is_open(v) and v.is_used for v in node.outputs):
        return False
    if node.op == "Squeeze":
        return not any(node.inputs[1:]) and 0 < len(_free_axes(node)) <= _MAX_FREE_AXES
    return not any(value and is_open(value) for value in node.inputs)


def only_squeezes(node: Node) -> bool:
    """Whether the branches of an If differ only in axes of size 1."""
    ops = {inner.op for branch in node.subgraphs for inner in branch.walk()}
    return len(node.inputs) == 2 and ops <= {"Constant", "Identity", "Squeeze", "Unsqueeze"}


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
        check(self.graph.insert(copy_node(node, self.twins)), ops)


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

    def absorb(self, node: Node, ops: OpSet) -> list[DeadBranch]:
        """Take one more node in. Returns the branches whose results it cannot read."""
        for value in dict.fromkeys(filter(None, node.inputs)):
            if value not in self.branches["then_branch"].twins:
                self.operands.append(value)
                for branch in self.branches.values():
                    branch.twins[value] = branch.graph.add_input("", value.fact)
            elif value in self._readers and (left := self._readers.pop(value) - 1):
                self._readers[value] = left
        faults = []
        for name, branch in self.branches.items():
            try:
                branch.append(node, ops)
            except InvalidModelError as error:
                faults.append(DeadBranch(name, error))
        self.nodes[node] = None
        self._note_results(node)
        return faults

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
    return not any(map(is_open, values)) and len({len(value.fact.shape or ()) for value in values}) == 1


class RankResolver:
    """One run of the pass."""

    def __init__(self, ops: OpSet, depth: int = 0) -> None:
        self.warnings: list[str] = []
        self.notes: list[str] = []
        self._ops, self._depth, self._failures = ops, depth, 0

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
                    self._failures += created is None
                    if created is None and (self._depth or self._failures > _MAX_FAILURES):
                        return changed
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
        if node.op == "Loop":
            return self._loop(node)
        if free_list(node):
            return [node] if assume_length(node, self._ops, self.notes.append) else None
        if node.op == "Squeeze":
            return self._squeeze(node)
        if isinstance(dead := node.rt_info.get(DEAD_BRANCH), DeadBranch):
            return self._drop_branch(node, dead)
        if self._depth >= _MAX_NESTING:
            return None
        merger, last = _Merger(node), node
        while not merger.is_closed and last.graph and (following := last.graph.after(last)):
            last = following
            faults = merger.absorb(last, self._ops) if merger.reads_from(last) else []
            certain = [dead for dead in faults if not isinstance(dead.fault, Objection)]
            if certain or len(faults) == 1:
                return self._drop_branch(node, (certain or faults)[0])
            if faults and self._depth:  # Neither fits, which rules out the branch that this If is in.
                raise faults[0].fault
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
        self._adopt(inner)
        self._merge(merger, results, last._next)
        return []

    def _adopt(self, inner: RankResolver) -> None:
        self.warnings += inner.warnings
        self.notes += inner.notes

    def _loop(self, node: Node) -> list[Node] | None:
        inner = RankResolver(self._ops, self._depth + 1)

        def resolve(body: Graph) -> bool:
            has_sequences = any(other.op in SEQUENCE_OPS for other in body.walk())
            return (has_sequences and resolve_sequences(body, self._ops)) | inner.run(body)

        if self._depth >= _MAX_NESTING or not settle_states(node, self._ops, resolve, inner.notes.append):
            return None
        self._adopt(inner)
        return [node]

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
        """Fix an If's condition so as to avoid a branch that would fail, or break a declaration."""
        reason = str(dead.fault).partition("\n")[0]
        if only_squeezes(node) and any(inner.op == "Squeeze" for inner in node.attributes[dead.name]):
            self.notes.append(f"node {node.name!r}: a free axis is kept even if it has size 1, as {reason}")
        elif not isinstance(dead.fault, Unexpected):
            self.warnings.append(f"{node}: its {dead.name} was left out, as it could only fail: {reason}")
        else:
            risk = "a run that needs it has no valid result, and gives NaN for floats"
            advice = "; --dim or --input can fix the size of the squeezed axis" * only_squeezes(node)
            self.warnings.append(f"{node}: its {dead.name} was left out, as {reason}; {risk}{advice}")
            _replace_squeezes(node, self._ops)
            _spoil_if_taken(node, dead.name, self._ops)
        op = Builder._replacing(node, self._ops)
        node.set_inputs([op.constant(np.array(dead.name != "then_branch")), *node.inputs[1:]])
        infer_node(node, self._ops)
        return [node]

    def _squeeze(self, node: Node) -> list[Node]:
        """Turn a Squeeze with no axes into Ifs, one for each free axis that may go."""
        x, op = node.inputs[0], Builder._replacing(node, self._ops)
        assert x is not None
        ones = [k for k, dim in enumerate(x.shape) if dim == 1]
        return op.commit([_squeezing(op, x, _free_axes(node), ones)])


def _replace_squeezes(node: Node, ops: OpSet) -> None:
    """Turn the Squeezes in an If into Reshapes, since to squeeze a longer axis can crash a runtime."""
    for squeeze in [inner for branch in node.subgraphs for inner in branch if inner.op == "Squeeze"]:
        x, axes = (*squeeze.inputs, None)[:2]
        if x and not is_open(x) and axes and (listed := axes.ints()):
            op, kept = Builder._replacing(squeeze, ops), np.delete(np.arange(x.rank), listed)
            op.commit([op.Reshape(x, op.Gather(op.Shape(x), kept), allowzero=1)])


def _spoil_if_taken(node: Node, name: str, ops: OpSet) -> None:
    """Make the floats that an If gives NaN whenever its condition asks for a branch that is left out."""
    graph, condition = node.graph, node.inputs[0]
    assert graph is not None
    assert condition is not None
    op = Builder(graph, ops, graph.after(node))
    holds = op.Reshape(op.Not(condition) if name == "then_branch" else condition, [])
    for value in node.outputs:
        if value.fact.type and value.type.is_float and value.fact.kind == "tensor":
            replace_value(value, op.Where(holds, value, np.nan))
    name_after(node, op)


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
