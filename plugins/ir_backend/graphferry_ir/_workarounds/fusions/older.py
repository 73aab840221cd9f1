"""Rewrites that older releases get wrong."""

from collections.abc import Iterator

from graphferry.graph import Value
from graphferry_ir._workarounds._workaround import Workaround

joined_extreme = Workaround(
    "extreme-of-concat-made-elementwise",
    "`ReduceMax` or `ReduceMin` of a `Concat` of two becomes their elementwise extreme, at any size.",
    only_on="2024.6, 2025.4",
    fixed_in="2026.5",
)


@joined_extreme.separates("ReduceMax", "ReduceMin")
def extreme_of_concat(y: Value, x: Value, axes: Value) -> Iterator[Value]:
    if x.node and x.node.op_type == "Concat" and len(x.node.inputs) == 2 and len(axes.ints() or ()) == 1:
        yield x
