"""Each package of rules has an index of its modules' ops. Run this file as a script to rewrite them."""

import importlib
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from graphferry.opset import Lowerings, OpRules, OpSet

PACKAGES = {
    "graphferry.opset._standard": OpRules,
    "graphferry_onnx._ops": OpRules,
    "graphferry_ir._ops": OpRules,
    "graphferry_ge._ops": OpRules,
    "graphferry_onnx._lowerings": Lowerings,
    "graphferry_ir._lowerings": Lowerings,
    "graphferry_ir._workarounds.kernels": Lowerings,
    "graphferry_ge._lowerings": Lowerings,
}


def index_of(package):
    """The path of a package's index, and what it should hold."""
    folder = Path(importlib.import_module(package).__path__[0])
    lines = ["# Written by `make generated`: each module, and the ops that it has rules for."]
    for file in sorted(folder.glob("[!_.]*.py")):
        collection = getattr(importlib.import_module(f"{package}.{file.stem}"), PACKAGES[package]._VARIABLE)
        lines.append(" ".join([file.stem, *sorted(collection._ops())]))
    return folder / "index.txt", "\n".join(lines) + "\n"


@pytest.mark.parametrize("package", PACKAGES)
def test_the_index_is_current(package):
    path, text = index_of(package)
    assert path.read_text() == text, "run `make generated`"


def test_only_the_families_that_a_model_uses_are_imported(tmp_path):
    text = '<ir_version: 10, opset_import: ["": 21]> g (float[2] x) => (y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    script = "import sys, graphferry; graphferry.convert('m.onnx', 'm.xml'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert "graphferry_ir._lowerings.elementwise" in modules
    assert "graphferry_ir._lowerings.recurrent" not in modules


def test_a_module_that_no_index_lists_is_imported_at_once(tmp_path, monkeypatch):
    (tmp_path / "unlisted_rules").mkdir()
    (tmp_path / "unlisted_rules/__init__.py").touch()
    code = "from graphferry import OpRules\nrules = OpRules()\nrules.cost('com.acme.Free')(lambda x: 0)"
    (tmp_path / "unlisted_rules/free.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    assert OpSet(("acme", rules) for rules in OpRules.in_package("unlisted_rules")).ops("cost") == [
        "com.acme.Free"
    ]


if __name__ == "__main__":
    for path, text in map(index_of, PACKAGES):
        path.write_text(text)
