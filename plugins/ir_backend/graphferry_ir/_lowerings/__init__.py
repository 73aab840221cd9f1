"""From standard ops to OpenVINO's, one module for each family. Each module has `lowers`."""

import importlib
import pkgutil

from graphferry.opset import Lowerings


def all_lowerings() -> list[Lowerings]:
    names = sorted(module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_")
    return [importlib.import_module(f"{__name__}.{name}").lowers for name in names]
