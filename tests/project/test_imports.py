"""The import rules of docs/architecture.md."""

import ast
import functools
import graphlib
import importlib
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from support import noise, parse

ROOT = Path(__file__).parents[2]
PLUGINS = {path.name: path for path in ROOT.glob("plugins/*/graphferry_*")}
FORMAT_LIBRARIES = {"google", "lxml", "onnx", "onnxruntime", "openvino"}
# The toolkit's layers. Each imports only from itself and from earlier lines.
LAYERS = [
    "errors",
    "_support",
    "graph",
    "_io formats",
    "opset",
    "rewrite",
    "passes",
    "hookspecs sidefiles",
    "plugin postponed",
    "_plugins",
    "_pipeline",
    "_inspect _verify",
    "_api",
    "__init__",
    "cli testing",
    "__main__",
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names.split()}
SOURCES = {
    ".".join(file.relative_to(folder.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for folder in [ROOT / "toolkit/graphferry", *PLUGINS.values()]
    for file in folder.rglob("*.py")
}


def statements(node, typing):
    """The import statements under a node, with those for type checkers only if `typing`."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield node
    is_skipped = not typing and isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if is_skipped else ast.iter_child_nodes(node):
        yield from statements(child, typing)


def imports_of(file, typing=True):
    """Each (module, name) that a file imports, inside functions too."""
    for node in statements(ast.parse(file.read_text("utf-8")), typing):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        else:
            assert node.level == 0, f"{file} has a relative import"
            yield from ((node.module, alias.name) for alias in node.names)


def imports(folder):
    """Each (file, module, name) that the files in a folder import."""
    found = [(file.name, *pair) for file in sorted(folder.rglob("*.py")) for pair in imports_of(file)]
    assert found
    return found


@functools.cache
def dependencies():
    """For each module of the project, those that it imports when it runs."""
    return {
        module: {
            f"{source}.{name}" if f"{source}.{name}" in SOURCES else source
            for source, name in imports_of(file, typing=False)
            if source in SOURCES
        }
        for module, file in SOURCES.items()
    }


def layer(module):
    return [*module.split("."), "__init__"][1]


def package(module):
    return module.partition(".")[0]


def test_the_toolkit_imports_no_plugin_and_no_format_library():
    forbidden = FORMAT_LIBRARIES | set(PLUGINS)
    assert [i for i in imports(ROOT / "toolkit") if package(i[1]) in forbidden] == []


def test_layers_import_only_downwards():
    upwards = [
        (module, needed)
        for module in SOURCES
        if package(module) == "graphferry"
        for needed in dependencies()[module]
        if HEIGHTS[layer(needed)] >= HEIGHTS[layer(module)] and layer(needed) != layer(module)
    ]
    assert upwards == []


def test_no_imports_form_a_circle():
    assert len(list(graphlib.TopologicalSorter(dependencies()).static_order())) == len(SOURCES)


def test_nothing_imports_an_entry_point():
    assert [m for m, needed in dependencies().items() if any(n.endswith("._plugin") for n in needed)] == []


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
