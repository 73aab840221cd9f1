"""Rules: plain functions that each answer one question about an op."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from graphferry._support.plugin_errors import describe
from graphferry.errors import GraphferryError, InvalidModelError, PluginError, Unsupported
from graphferry.graph import Node
from graphferry.opset._signatures import signature

Kind: TypeAlias = Literal["facts", "evaluation", "pieces", "cost", "layout", "decomposition", "lowering"]


class _Parameters:
    """What a function takes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        found = inspect.signature(function).parameters.values()
        kinds = [p.kind for p in found]
        positional = [p for p in found if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self.least = sum(p.default is p.empty for p in positional)
        self.most = sys.maxsize if inspect.Parameter.VAR_POSITIONAL in kinds else len(positional)
        self.keywords = {p.name for p in found if p.kind is p.KEYWORD_ONLY}
        self.required = [p.name for p in found if p.name in self.keywords and p.default is p.empty]
        self.takes_any = inspect.Parameter.VAR_KEYWORD in kinds


@dataclass(frozen=True, eq=False)
class Rule:
    """One function, the op that it speaks of, and the plugin that it came from."""

    kind: Kind
    op: str
    function: Callable[..., Any]
    elementwise: bool = False
    at_once: bool = False
    plugin: str = ""
    defaults: Mapping[str, Any] | None = None

    @functools.cached_property
    def _parameters(self) -> _Parameters:
        return _Parameters(self.function)

    def keywords(self, node: Node) -> dict[str, Any]:
        """The keyword arguments for a node. Declines one with an attribute that the function lacks."""
        parameters, keywords = self._parameters, {}
        for name, value in node.attributes.items():
            if parameters.takes_any or name in parameters.keywords:
                keywords[name] = value
            elif self.kind not in ("facts", "cost", "layout") and self._default(node, name) != value:
                raise Unsupported(f"the attribute {name}={value!r:.60} is not supported")
        if "node" in parameters.keywords:
            keywords["node"] = node
        for name in parameters.required:
            if name not in keywords:
                if self.defaults and name in self.defaults:
                    keywords[name] = self.defaults[name]
                elif signature(node.op):
                    keywords[name] = None
                else:
                    raise Unsupported(f"it needs the attribute {name}")
        return keywords

    def _default(self, node: Node, name: str) -> object:
        standard = signature(node.op)
        return (standard.defaults if standard else self.defaults or {}).get(name)

    def call(self, node: Node, arguments: Sequence[Any]) -> Any:
        """Call the function with a node's attributes. Only a GraphferryError comes out."""
        parameters, count = self._parameters, len(arguments)
        while count > parameters.least and arguments[count - 1] is None:
            count -= 1
        if not parameters.least <= count <= parameters.most:
            raise Unsupported(f"the form with {len(node.inputs)} inputs is not supported")
        try:
            if not (parameters.keywords or node.attributes):
                return self.function(*arguments[:count])
            return self.function(*arguments[:count], **self.keywords(node))
        except (GraphferryError, MemoryError):
            raise
        except Exception as error:
            if flaw := self._flaw(node, arguments):
                raise InvalidModelError(flaw) from error
            if self.plugin and self.defaults is None:
                raise PluginError(f"plugin {self.plugin!r} failed on {node}: {describe(error)}") from error
            raise InvalidModelError(f"its operands or attributes make no sense ({error!r})") from error

    def _flaw(self, node: Node, arguments: Sequence[Any]) -> str | None:
        """Why a failure is the model's fault. An op with no signature is checked by the annotations."""
        found = inspect.signature(self.function).parameters
        for parameter, argument in zip(found.values(), arguments[: self._parameters.least], strict=False):
            if argument is None and "None" not in str(parameter.annotation):
                return f"it needs the input {parameter.name}"
        for name, value in node.attributes.items():
            if name in found and found[name].annotation is not found[name].empty:
                kinds = {int: "int|float|bool", tuple: "tuple|Sequence"}.get(
                    type(value), type(value).__name__
                )
                if not re.search(f"Any|object|{kinds}", str(found[name].annotation)):
                    return f"its attribute {name} cannot be {value!r:.60}"
        return None
