"""Faults around FakeQuantize. The package `_int8` avoids the first."""

from graphferry_ir._workarounds._workaround import Workaround

pushed_scales = Workaround(
    "int8-propagation",
    "The int8 rewriting pushes scales through layers where that is wrong, such as `Clip` and pools.",
)
