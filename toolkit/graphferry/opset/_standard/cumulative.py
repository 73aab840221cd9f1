"""Ops that accumulate along an axis."""

from graphferry.graph import Fact, Value
from graphferry.opset import OpRules

rules = OpRules()


@rules.facts("CumProd", "CumSum", "LogCumSumExp")
def like_first(x: Value, *_: Value) -> Fact:
    return Fact(x.fact.type, x.fact.shape)
