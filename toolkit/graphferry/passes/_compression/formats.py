"""Chooses the bits and the groups of each weight."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from graphferry.errors import UsageError
from graphferry.graph import Graph, Node, Value
from graphferry.graph._runtime_info import PRECISE, Sticky
from graphferry.passes._compression.sites import Layers
from graphferry.passes._compression.weights import MOVEMENTS, Weight, find_weights
from graphferry.rewrite._context import PassContext

_DEFAULT_GROUP = 64
_LANES = 16  # Kernels want groups that are multiples of this, and shorter ones would save little.
_SPARE = 0.0175  # The share by which the weights may grow to keep sensitive ones at 8 bits.
_REACH = 24  # How many nodes are searched between a product and the attention that it feeds.


class Format(NamedTuple):
    """How a weight is stored."""

    bits: int
    group: int
    """How many weights share a scale and a zero point. 0 is all those of a channel."""

    def nbytes(self, weight: Weight) -> int:
        """The size of the codes, the zero points and 16-bit scales."""
        groups = weight.tensor.size // (self.group or channel_length(weight))
        return ((weight.tensor.size + groups) * self.bits + 7) // 8 + 2 * groups


_BY_CHANNEL = Format(8, 0)


def channel_length(weight: Weight) -> int:
    """How many weights are summed for one output, or lie in one row of a table."""
    shape = weight.tensor.shape
    return math.prod(shape[1:]) if weight.is_used_as("convolution") else shape[weight.axis]


def is_worthwhile(weight: Weight) -> bool:
    """Whether its channels are long enough to pay for their scales."""
    return channel_length(weight) >= _LANES


def named(weights: Sequence[Weight], option: str, context: PassContext) -> set[Weight]:
    """The weights that an option lists, by names or shell patterns between commas."""
    chosen = set()
    for pattern in filter(None, map(str.strip, context.options[option].split(","))):
        matches = {w for w in weights if any(n == pattern or fnmatchcase(n, pattern) for n in w.names())}
        if not matches:
            examples = ", ".join(repr(weight.name) for weight in weights[:3]) or "none"
            raise UsageError(
                f"{option}: {pattern!r} names no weight that can be compressed, nor a node that reads one; "
                f"the first weights are: {examples}"
            )
        chosen |= matches
    return chosen


def mark_kept(graph: Graph, context: PassContext) -> None:
    """Mark the weights that `keep_float` names as precise, which keeps them out of float16."""
    for weight in named(find_weights(graph), "keep_float", context):
        for node in filter(None, (value.node for value in weight.values)):
            node.rt_info[PRECISE] = Sticky()


def choose_formats(
    weights: Sequence[Weight], wide: set[Weight], context: PassContext
) -> dict[Weight, Format]:
    """A format for each weight. Those in `wide` get 8 bits, whatever was asked for the others."""
    bits = 4 if context.options["weights"] == "int4" else 8
    group = context.options["group_size"] or (_DEFAULT_GROUP if bits == 4 else -1)
    protects = bits == 4 and not context.options["all_layers"]
    wide = (
        wide | {w for w in weights if w.is_used_as("convolution")} | (_ends(weights) if protects else set())
    )
    formats = {w: _BY_CHANNEL if w in wide else _grouped(w, bits, group, context) for w in weights}
    if protects:
        spare = _SPARE * sum(format.nbytes(weight) for weight, format in formats.items())
        for weight in _most_sensitive(weights):
            if (cost := _BY_CHANNEL.nbytes(weight) - formats[weight].nbytes(weight)) <= spare:
                formats[weight], spare = _BY_CHANNEL, spare - cost
    return formats


def _grouped(weight: Weight, bits: int, wanted: int, context: PassContext) -> Format:
    length = channel_length(weight)
    wanted = length if wanted == -1 else wanted
    if length % wanted == 0 and wanted * bits % 8 == 0:  # Kernels take a group to start on a byte.
        return Format(bits, wanted % length)
    sizes = [size for size in range(_LANES, min(2 * wanted, length) + 1, _LANES) if length % size == 0]
    size = min(sizes, key=lambda size: (size > wanted, abs(size - wanted)), default=0)
    instead = f"groups of {size}" if size else "8 bits and one scale each"
    fault = "divide" if length % wanted else "fill whole bytes in"
    context.note(f"Groups of {wanted} do not {fault} rows of {length} weights, so those have {instead}.")
    return Format(bits, size % length) if size else _BY_CHANNEL


def _ends(weights: Sequence[Weight]) -> set[Weight]:
    """The tables and the last product, whose errors no later layer averages out, unless that is all."""
    products = [weight for weight in weights if weight.is_used_as("product")]
    ends = {weight for weight in weights if weight.is_used_as("table")} | set(products[-1:])
    return set() if ends.issuperset(weights) else ends


def _most_sensitive(weights: Sequence[Weight]) -> list[Weight]:
    """Where 4 bits cost most for their size: a transformer's last gated unit, then attention's values."""
    values = sorted(filter(_makes_values, reversed(weights)), key=lambda weight: weight.tensor.size)
    last = next((site for site in reversed(list(Layers(weights).sites())) if site.gate), None)
    unit = [*last.readers, last.linear, last.gate] if last else []
    return list(filter(None, unit + values))


def _makes_values(weight: Weight) -> bool:
    """Whether it projects the values of an attention."""
    pending = deque(use.node.outputs[0] for use in weight.uses if use.kind == "product")
    for _ in range(_REACH):
        if not pending:
            break
        value = pending.popleft()
        for node in value.consumers:
            if _attends_to(node, value):
                return True
            if node.op in MOVEMENTS or (node.op == "Add" and any(x and x.fact.value for x in node.inputs)):
                pending += node.outputs
    return False


def _attends_to(node: Node, value: Value) -> bool:
    if node.op_type.endswith("Attention"):
        return node.inputs[2:3] == (value,)
    shares = node.inputs[0] if node.op == "MatMul" and node.inputs[1] is value else None
    while shares and shares.node and shares.node.op in ("Cast", "Reshape", "Where"):
        shares = shares.node.inputs[-1 if shares.node.op == "Where" else 0]
    return bool(shares and shares.node and shares.node.op == "Softmax")
