"""Whatever stops a conversion, earlier files stay as they were."""

import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import helper

import graphferry
from graphferry.cli import main
from graphferry.errors import InvalidModelError, OutputError
from support import TOOLKIT, make_model, noise, parse, run_ir

EARLIER = {"m.xml": b"earlier graph", "m.bin": b"earlier weights", "m.air": b"earlier model"}
both_formats = pytest.mark.parametrize("name", ["m.xml", "m.air"])


def two_layers():
    text = "g (float[1,200] x) => (float[1,200] y) { a = MatMul(x, v) y = MatMul(a, w) }"
    return parse(text, v=noise(200, 200), w=noise(200, 200, seed=1))


@pytest.fixture
def source(tmp_path):
    onnx.save(two_layers(), tmp_path / "source.onnx")
    return tmp_path / "source.onnx"


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    for name, data in EARLIER.items():
        (tmp_path / "out" / name).write_bytes(data)
    return tmp_path / "out"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def midway(action):
    """A toolkit that does something when the first weight is written and the second is not."""

    class Plugin:
        @graphferry.hookimpl
        def resolve_constant(self, constant):
            if constant.name == "w":
                action()

    return graphferry.Toolkit([Plugin()])


def run_command(source, destination, preparation):
    script = f"import os, resource, signal, graphferry.cli, graphferry._io.export as export\n{preparation}\n"
    command = [sys.executable, "-c", script + "graphferry.cli.main()", "convert", source, destination]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_success_leaves_only_the_new_files(source, out):
    TOOLKIT.convert(source, out / "m.xml")
    assert contents(out).keys() == EARLIER.keys()
    assert run_ir(out / "m.xml", {"x": noise(1, 200)})[0].shape == (1, 200)


def test_a_thread_may_convert(source, out):
    with ThreadPoolExecutor() as pool:
        assert pool.submit(TOOLKIT.convert, source, out / "m.xml").result().nbytes > 320_000


def test_missing_folders_are_made_and_taken_back_on_failure(source, tmp_path):
    with pytest.raises(graphferry.GraphferryError):
        midway(lambda: 1 / 0).convert(source, tmp_path / "a" / "b" / "m.xml")
    assert list(tmp_path.iterdir()) == [source]
    assert TOOLKIT.convert(source, tmp_path / "a" / "b" / "m.xml").files[0].is_file()


@both_formats
def test_a_failing_plugin(name, source, out):
    with pytest.raises(graphferry.GraphferryError, match="division by zero"):
        midway(lambda: 1 / 0).convert(source, out / name)
    assert contents(out) == EARLIER


@both_formats
def test_a_disk_that_takes_no_more(name, source, out):
    result = run_command(source, out / name, "resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))")
    assert (result.returncode, result.stderr) == (1, f"error: cannot write {out / name}: File too large\n")
    assert contents(out) == EARLIER


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_while_writing(number, source, out):
    stop = f"export.OutputFile.write_constant = lambda *_: signal.raise_signal({int(number)})"
    result = run_command(source, out / "m.xml", f"signal.signal(2, signal.default_int_handler)\n{stop}")
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    left = contents(out)
    assert {name: left.pop(name) for name in EARLIER} == EARLIER
    assert [Path(name).suffix for name in left] == [".part"] * (2 if number == signal.SIGKILL else 0)


def before_rename(monkeypatch, number, action):
    replace, calls = Path.replace, iter(range(100))
    monkeypatch.setattr(Path, "replace", lambda *paths: (next(calls) == number and action(), replace(*paths)))


@pytest.mark.parametrize("number", range(4))
def test_a_failed_rename_restores_the_earlier_files(number, source, out, monkeypatch):
    def fail():
        raise OSError(errno.ENOSPC, "No space left on device")

    before_rename(monkeypatch, number, fail)
    with pytest.raises(OutputError, match="No space left"):
        TOOLKIT.convert(source, out / "m.xml")
    assert contents(out) == EARLIER


@pytest.mark.parametrize("number", range(4))
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_waits_for_the_renames(sent, number, source, out, tmp_path, monkeypatch):
    TOOLKIT.convert(source, tmp_path / "whole" / "m.xml")
    before_rename(monkeypatch, number, lambda: signal.raise_signal(sent))
    previous = signal.signal(sent, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        TOOLKIT.convert(source, out / "m.xml")
    assert signal.signal(sent, previous) is signal.default_int_handler
    assert contents(out) == EARLIER | contents(tmp_path / "whole")


@pytest.mark.parametrize("number", range(4))
def test_a_graph_is_never_beside_weights_of_another_age(number, source, out, monkeypatch):
    """What SIGKILL would leave between two renames."""
    seen = {}
    before_rename(monkeypatch, number, lambda: seen.update(contents(out)))
    TOOLKIT.convert(source, out / "m.xml")
    assert set(EARLIER.values()) <= set(seen.values())
    assert "m.xml" not in seen or all(seen[name] == EARLIER[name] for name in EARLIER)


@pytest.mark.parametrize("destination", ["m.xml", "m.onnx", "link.xml", "sub/../m.xml"])
def test_the_source_is_not_written_over(destination, tmp_path):
    onnx.save(two_layers(), tmp_path / "m.onnx", save_as_external_data=True, location="m.bin")
    (tmp_path / "link.xml").symlink_to("m.onnx")
    before = contents(tmp_path)
    with pytest.raises(OutputError, match="part of the source"):
        TOOLKIT.convert(tmp_path / "m.onnx", tmp_path / destination, to="ir")
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "change", [lambda path: os.truncate(path, 1000), lambda path: os.utime(path, (0, 0)), Path.unlink]
)
@both_formats
def test_a_source_that_changes(change, name, source, out):
    with pytest.raises(InvalidModelError, match=r"source\.onnx (changed|cannot be read)"):
        midway(lambda: change(source)).convert(source, out / name)
    assert contents(out) == EARLIER


def test_a_destination_that_cannot_be_a_file(source, tmp_path):
    (tmp_path / "folder.bin").mkdir()
    os.mkfifo(tmp_path / "pipe.xml")
    before = set(tmp_path.iterdir())
    for name, cause in [
        ("folder.xml", "is a folder"),
        ("pipe.xml", "not a regular file"),
        ("source.onnx/m.xml", "Not a directory"),
        ("n" * 300 + ".xml", "too long"),
    ]:
        with pytest.raises(OutputError, match=cause):
            TOOLKIT.convert(source, tmp_path / name)
    assert set(tmp_path.iterdir()) == before


NAMES = ["a,b", "<&\"'>", "../../up", "/root", "back\\", "\x1b[2J\x07", "nul\0", "line\nbreak", "名前"]


@pytest.mark.parametrize("suffix", [".xml", ".air"])
def test_names_stay_text(suffix, tmp_path):
    chain = ["x", *NAMES, "y"]
    nodes = [helper.make_node("Add", [a, f"{b}w"], [b], name=b) for a, b in pairwise(chain)]
    weights = {f"{name}w": np.full(2000, k, np.float32) for k, name in enumerate(chain[1:])}
    model, feed = make_model(nodes, {"x": noise(2000)}, ["y"], weights), {"x": np.zeros(2000, np.float32)}
    folder = tmp_path / "a" / "b"
    written = TOOLKIT.convert(model, folder / f"m{suffix}").files
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == set(written)
    xml = written[0] if suffix == ".xml" else TOOLKIT.convert(written[0], folder / "m.xml").files[0]
    assert run_ir(xml, feed)[0].tolist() == [45] * 2000


def test_names_cannot_steer_the_terminal(tmp_path):
    node = helper.make_node("Evil\x1b[2J", ["x"], ["y"], name="\x1b]0;title\x07", domain="\x9b1m\r")
    onnx.save(make_model([node], {"x": noise(1)}, ["y"]), tmp_path / "m.onnx")
    result = CliRunner().invoke(main, ["convert", str(tmp_path / "m.onnx"), str(tmp_path)], color=True)
    assert "Evil" in result.stderr
    assert result.stderr.replace("\n", "").isprintable()
