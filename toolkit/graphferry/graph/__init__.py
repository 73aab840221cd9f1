"""The graph that frontends build, passes rewrite and backends write."""

from graphferry.graph._dim import Dim, Expr, Shape, bounds, max_dim, min_dim
from graphferry.graph._fact import Fact
from graphferry.graph._files import FileRange, SourceFile
from graphferry.graph._graph import Graph, Model, Node, State, Value, constant_node
from graphferry.graph._layout import Layout
from graphferry.graph._rewrite import replace_node, replace_output_update_name, replace_value
from graphferry.graph._runtime_info import (
    FUSED_NAMES,
    FusedNames,
    RuntimeAttribute,
    copy_runtime_info,
    source_names,
)
from graphferry.graph._tensor import Tensor
from graphferry.graph._types import Array, ElementType

__all__ = [
    "FUSED_NAMES",
    "Array",
    "Dim",
    "ElementType",
    "Expr",
    "Fact",
    "FileRange",
    "FusedNames",
    "Graph",
    "Layout",
    "Model",
    "Node",
    "RuntimeAttribute",
    "Shape",
    "SourceFile",
    "State",
    "Tensor",
    "Value",
    "bounds",
    "constant_node",
    "copy_runtime_info",
    "max_dim",
    "min_dim",
    "replace_node",
    "replace_output_update_name",
    "replace_value",
    "source_names",
]
