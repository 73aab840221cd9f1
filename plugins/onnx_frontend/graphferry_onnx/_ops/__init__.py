"""Rules for the ops that ONNX files hold beyond the pinned standard set. Each module has `rules`."""

import importlib
import pkgutil

from graphferry.opset import OpRules


def all_rules() -> list[OpRules]:
    names = sorted(module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_")
    return [importlib.import_module(f"{__name__}.{name}").rules for name in names]
