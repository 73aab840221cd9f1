"""Marks the float ops that stand for integers, since by default ATC runs float32 ops in float16."""

import math

from graphferry.graph import ElementType
from graphferry_ge._format import KEEP_DTYPE
from graphferry_ge.opdesc import ComputeGraph, OpDesc, TensorDesc

_PARAMETER = 8  # An input of up to so many floats holds scales or a region, not data.
_TABLE = 1024  # A constant of more floats is a weight.


def keep_integers_exact(graph: ComputeGraph) -> None:
    """Mark two kinds of op in a graph whose producers come first.

    1. Those that read a count or a position, or what small constants and parameters made of one.
    2. Those that lead to a cast to integers, and that no float input of the model reaches as floats.
    """
    fed: set[OpDesc] = set()
    bulky: set[OpDesc] = set()
    counts: set[OpDesc] = set()
    casts = []
    for op in graph:
        if op.type == "Const":
            if _is_float(op) and _size(op.outputs[0].desc) > _TABLE:
                bulky.add(op)
            continue
        sources = _float_sources(op)
        is_float = _is_float(op)
        if not (sources or is_float):
            continue
        if not is_float and op.type == "Cast" and _type(op).is_integer:
            casts.append(op)
        if _brings_data(op) or not fed.isdisjoint(sources):
            fed.add(op)
        if op in fed or not bulky.isdisjoint(sources):
            bulky.add(op)
        if (is_float and _widens_counts(op)) or not counts.isdisjoint(sources):
            if op not in bulky:
                counts.add(op)
            if op not in bulky or any(source.type == "Cast" and source in counts for source in sources):
                _keep(op)
    seen = set(casts)
    while casts:
        op = casts.pop()
        if op not in fed:
            _keep(op)
        fresh = {source for source in _float_sources(op) if source.type != "Const"} - seen
        seen |= fresh
        casts += fresh


def _keep(op: OpDesc) -> None:
    if op.outputs and op.type != "Data" and not op.subgraphs:
        op.attributes[KEEP_DTYPE] = 1


def _type(op: OpDesc) -> ElementType:
    return op.outputs[0].desc.type or ElementType.BOOL


def _is_float(op: OpDesc) -> bool:
    return bool(op.outputs) and _type(op).is_float


def _float_sources(op: OpDesc) -> list[OpDesc]:
    return [source.op for port in op.inputs if (source := port.source) and _is_float(source.op)]


def _size(desc: TensorDesc) -> float:
    return math.inf if desc.shape is None or -1 in desc.shape else math.prod(desc.shape)


def _brings_data(op: OpDesc) -> bool:
    if op.type == "Data":
        return _size(op.outputs[0].desc) > _PARAMETER
    return bool(op.subgraphs) or op.type.startswith("Random")


def _widens_counts(op: OpDesc) -> bool:
    """Whether it makes floats of integers that float16 may not hold."""
    source = op.inputs[0].desc.type if op.type == "Cast" else None
    return op.type == "Range" or bool(source and source.is_integer and source.bits > 8)
