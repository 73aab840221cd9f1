"""For each work-around, a model that the device gets wrong without it. Each module has `CASES`."""

import importlib
import pkgutil

import numpy as np

from support import noise, parse


def case(inputs, nodes, expected=None, **arrays):
    """A model in ONNX's text, its feed, and the outputs if onnxruntime cannot give them.

    An array given as a tuple is noise of that shape. Those that `inputs` declares are fed.
    """
    arrays = {name: noise(*a) if isinstance(a, tuple) else np.asarray(a) for name, a in arrays.items()}
    names = [value.name for value in parse(f"g ({inputs}) => (y) {{ }}").graph.input]
    feed = {name: arrays.pop(name) for name in names}
    return parse(f"g ({inputs}) => (y) {{ {nodes} }}", **arrays), feed, expected


def reproducers():
    """For each work-around's name, a function that builds its case."""
    modules = (importlib.import_module(m.name) for m in pkgutil.iter_modules(__path__, f"{__name__}."))
    return {name: build for module in modules for name, build in module.CASES.items()}
