import sys
import textwrap

import onnx
import pytest
from click.testing import CliRunner

from graphferry.cli import main
from support import noise, parse


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a distribution with one module and its entry point on the path, as pip would."""
    site, modules = tmp_path / "site", []

    def install(name, code, *, distribution=None, attribute=""):
        module = (distribution or f"{name}_plugin").replace("-", "_")
        metadata = site / f"{module}-1.2.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {distribution or module}\nVersion: 1.2\n"
        )
        (metadata / "entry_points.txt").write_text(f"[graphferry]\n{name} = {module}{attribute}\n")
        (site / f"{module}.py").write_text(textwrap.dedent(code))
        monkeypatch.syspath_prepend(site)
        modules.append(module)

    yield install
    for module in modules:
        sys.modules.pop(module, None)


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs the command in a folder that holds m.onnx."""
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("g (float[n,4] x) => (y) { a = Add(x, w)  y = Relu(a) }", w=noise(4)), "m.onnx")
    return lambda line, **env: CliRunner().invoke(main, line, env=env, catch_exceptions=False)
