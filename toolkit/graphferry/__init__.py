"""Convert neural-network models between formats, with no vendor SDK."""

import importlib
from typing import TYPE_CHECKING

from graphferry.errors import Cancelled, GraphferryError, Unsupported

__all__ = [
    "Cancelled",
    "GraphferryError",
    "Inspection",
    "Model",
    "OpRules",
    "PluginInfo",
    "Progress",
    "Report",
    "Toolkit",
    "Unsupported",
    "Verdict",
    "convert",
    "hookimpl",
    "inspect",
    "load",
    "save",
    "verify",
]

if TYPE_CHECKING:
    from graphferry._api.functions import convert, inspect, load, save, verify
    from graphferry._api.toolkit import Toolkit
    from graphferry._inspect.inspection import Inspection
    from graphferry._pipeline.report import Progress, Report
    from graphferry._plugins.listing import PluginInfo
    from graphferry._verify.verdict import Verdict
    from graphferry.graph import Model
    from graphferry.hookspecs import hookimpl
    from graphferry.opset import OpRules
else:
    # Names are imported on first use, so that the command can prepare its process before NumPy loads.
    _HOMES = {
        "Inspection": "_inspect.inspection",
        "Model": "graph",
        "OpRules": "opset",
        "PluginInfo": "_plugins.listing",
        "Progress": "_pipeline.report",
        "Report": "_pipeline.report",
        "Toolkit": "_api.toolkit",
        "Verdict": "_verify.verdict",
        "hookimpl": "hookspecs",
    }

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'graphferry' has no attribute {name!r}")
        importlib.import_module("graphferry._api.functions")  # Threads queue here, and so cannot deadlock.
        return getattr(importlib.import_module(f"graphferry.{_HOMES.get(name, '_api.functions')}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
