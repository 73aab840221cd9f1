"""The toolkit's own rules, one module for each family of ops. Each module has `rules`."""

import importlib
import pkgutil

from graphferry.opset._rules import OpRules


def standard_rules() -> list[OpRules]:
    names = sorted(module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_")
    return [importlib.import_module(f"{__name__}.{name}").rules for name in names]
