"""A runtime has a process of its own."""

import os
import sys
from pathlib import Path

import onnx
import psutil
import pytest

import graphferry
from graphferry.errors import InvalidModelError, PluginError
from graphferry.plugin import Backend, Runner
from support import parse
from support.commands import run

TOY = """
import os, signal
from graphferry.plugin import Session

class Toy(Session):
    def __init__(self, path, device, precision):
        self.program = path.read_text()

    def run(self, inputs, names, replaced={}):
        print("chatter", flush=True)
        return {"y": eval(self.program, {"os": os, "signal": signal, **inputs})}
"""


@pytest.fixture
def verify_toy(tmp_path, monkeypatch):
    (tmp_path / "toy_runtime.py").write_text(TOY)
    monkeypatch.syspath_prepend(tmp_path)
    from toy_runtime import Toy

    class Plugin:
        @graphferry.hookimpl
        def graphferry_backends(self):
            return [Backend("toy", [".toy"], lambda model, export: None)]

        @graphferry.hookimpl
        def graphferry_runners(self):
            return [Runner("toy", lambda *_: {}, session=Toy)]

    def verify(program):
        onnx.save(parse("g (float[9] x) => (y) { y = Neg(x) }"), "m.onnx")
        Path("m.toy").write_text(program)
        return graphferry.Toolkit([Plugin()]).verify("m.onnx", "m.toy")

    yield verify
    del sys.modules["toy_runtime"]


def test_a_session_runs_in_a_child_that_ends_with_the_call(verify_toy):
    before = psutil.Process().children()
    assert verify_toy(f"-x * (os.getppid() == {os.getpid()})")
    assert set(psutil.Process().children()) <= set(before)


def test_a_crash_is_an_error(verify_toy):
    with pytest.raises(InvalidModelError, match=r"cannot run m\.toy on x .* crashed \(signal 9.*: chatter"):
        verify_toy("signal.raise_signal(9)")


def test_an_exception_names_the_plugin(verify_toy):
    with pytest.raises(PluginError, match="'Plugin' failed in its session: ZeroDivisionError"):
        verify_toy("1 / 0")


def test_both_real_runtimes():
    onnx.save(parse("g (float[n,9] x) => (y) { a = Sin(x) y = ArgMax(a) }"), "m.onnx")
    assert "Inner tensors: 2 compared" in run("convert m.onnx --verify")
