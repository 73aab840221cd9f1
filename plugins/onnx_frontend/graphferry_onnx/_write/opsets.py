"""Chooses the version of each domain that a file imports."""

from collections.abc import Mapping, Sequence

from graphferry.errors import Unsupported, UsageError
from graphferry.graph import Node
from graphferry.opset import OPSET
from graphferry_onnx._write.forms import Form, form_at
from graphferry_onnx._write.schemas import NEWEST, OLDEST, versions_of

_USUAL = 18  # For a source that is not ONNX.
_NEWEST_ML = 5


def allowed_opsets(domain: str, asked: int) -> range:
    """The versions of a standard domain that may be written, given the option `opset`."""
    if domain:
        return range(1, 1 + (_NEWEST_ML if domain == "ai.onnx.ml" else 1))
    if asked and not OLDEST <= asked <= OPSET:
        raise UsageError(f"the opset must be from {OLDEST} to {OPSET}, not {asked}")
    return range(asked, asked + 1) if asked else range(OLDEST, NEWEST + 1)


def choose_opsets(
    nodes: Sequence[Node], source: Mapping[str, int], asked: int
) -> tuple[dict[str, int], dict[Node, Form]]:
    """The version of each domain, and the form of each node to write. `source` is what the source imports."""
    by_domain: dict[str, list[Node]] = {"": []}
    for node in nodes:
        by_domain.setdefault(node.op_type.rpartition(".")[0], []).append(node)
    opsets, forms = {}, {}
    for domain, members in by_domain.items():
        standard = [node for node in members if versions_of(node.op_type)]
        forms.update({node: Form.of(node, node.op_type) for node in members if not versions_of(node.op_type)})
        opsets[domain] = source.get(domain, 1 if domain else _USUAL)
        if standard or not domain:
            opsets[domain], found = _nearest(standard, domain, opsets[domain], asked)
            forms.update(found)
    if opsets[""] < 13:
        for node in by_domain[""]:
            if node.op_type in ("Hardmax", "LogSoftmax", "Softmax"):
                _absorb_flatten(node, forms)
    return opsets, forms


def _absorb_flatten(node: Node, forms: dict[Node, Form]) -> None:
    """Reshape(Softmax(Flatten(x)), the shape of x)  ->  the Softmax(x) of an opset before 13."""
    rows, result = forms[node].operand(0), node.outputs[0]
    flatten, reshape = rows.node, next(iter(result.consumers), None)
    if not (flatten and reshape and (flatten.op_type, reshape.op_type) == ("Flatten", "Reshape")):
        return
    x, shape = forms[flatten].operand(0), forms[reshape].operand(1)
    is_private = all(len(value.consumers) == 1 and not value.is_output for value in (rows, result))
    is_round_trip = x.fact.shape is not None and x.fact.shape == reshape.outputs[0].fact.shape
    axis = flatten.attributes["axis"]
    if is_private and is_round_trip and node.attributes["axis"] in (1, -1) and axis < x.rank:
        forms[reshape] = Form(node.op_type, [x], reshape.outputs, {"axis": axis % x.rank}, forms[node].schema)
        del forms[flatten], forms[node]
        if shape.node and shape.node.op_type == "Shape" and len(shape.consumers) == 1 and not shape.is_output:
            del forms[shape.node]


def _nearest(nodes: Sequence[Node], domain: str, wanted: int, asked: int) -> tuple[int, dict[Node, Form]]:
    """The first opset from `wanted` on, or else before it, that spells every node.

    If it can be had, it is one that takes a kernel in onnxruntime from no node.
    """
    order = sorted(allowed_opsets(domain, asked), key=lambda opset: (opset < wanted, abs(opset - wanted)))
    problem, suspects = "", list(nodes[:1])
    for needs_kernels in True, False:
        for opset in order:
            forms = {}
            try:
                for node in (*suspects, *nodes):  # What ruled out one opset is likely to rule out the next.
                    forms[node] = form = form_at(node, node.op_type, opset)
                    if needs_kernels and lacks_kernel(node, form, asked):
                        raise Unsupported
            except Unsupported as reason:
                problem, suspects = f"node {node.name!r} ({node.op_type}): {reason}", [*suspects, node]
            else:
                return opset, forms
    raise Unsupported(f"no one opset holds all of its nodes; {problem}")


def lacks_kernel(node: Node, form: Form, asked: int) -> bool:
    """Whether onnxruntime cannot run a node as it is written, but could in another opset."""
    domain = node.op_type.rpartition(".")[0]
    return not form.runs and any(_runs(node, other) for other in allowed_opsets(domain, asked))


def _runs(node: Node, opset: int) -> bool:
    try:
        return form_at(node, node.op_type, opset).runs
    except Unsupported:
        return False
