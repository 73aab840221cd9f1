"""The import rules of docs/architecture.md."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from support import noise, parse

ROOT = Path(__file__).parents[1]
PLUGINS = {path.name: path for path in ROOT.glob("plugins/*/graphferry_*")}
FORMAT_LIBRARIES = {"google", "lxml", "onnx", "onnxruntime", "openvino"}
# What each layer of the toolkit may import of the toolkit.
LAYERS = {
    "graph": {"errors", "graph"},
    "opset": {"_blame", "errors", "graph", "opset"},
    "passes": {"errors", "graph", "opset", "passes", "postponed"},
}


def imports(folder):
    """Each (file, module, name) that the files in a folder import."""
    found = []
    for file in sorted(folder.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                found += [(file.name, alias.name, None) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
                found += [(file.name, node.module, alias.name) for alias in node.names]
    assert found
    return found


def package(module):
    return module.partition(".")[0]


def test_the_toolkit_imports_no_plugin_and_no_format_library():
    forbidden = FORMAT_LIBRARIES | set(PLUGINS)
    assert [i for i in imports(ROOT / "toolkit") if package(i[1]) in forbidden] == []


@pytest.mark.parametrize("layer", LAYERS)
def test_layers_import_only_downwards(layer):
    inner = [i for i in imports(ROOT / "toolkit/graphferry" / layer) if package(i[1]) == "graphferry"]
    assert [i for i in inner if f"{i[1]}.".split(".")[1] not in LAYERS[layer]] == []


@pytest.mark.parametrize("plugin", PLUGINS)
def test_no_plugin_imports_another(plugin):
    assert [i for i in imports(PLUGINS[plugin]) if package(i[1]) in set(PLUGINS) - {plugin}] == []


@pytest.mark.parametrize("folder", [*PLUGINS.values(), ROOT / "examples"], ids=lambda path: path.name)
def test_plugins_use_only_public_names(folder):
    private = [
        (file, module, name)
        for file, module, name in imports(folder)
        if package(module) == "graphferry"
        and ("._" in module or (name and name not in importlib.import_module(module).__all__))
    ]
    assert private == []


@pytest.mark.parametrize("suffix", [".xml", ".air"])
def test_converting_imports_no_runtime_and_nothing_slow(tmp_path, suffix):
    onnx.save(
        parse("g (float[n,4] x) => (y) { a = Gemm(x, w)  y = Softmax(a) }", w=noise(4, 4)),
        tmp_path / "m.onnx",
    )
    script = f"import sys, graphferry; graphferry.convert('m.onnx', 'm{suffix}'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert {"onnx", "onnxruntime", "openvino", "rich"} & set(modules) == set()
