"""Whatever stops a conversion, earlier files stay as they were."""

import errno
import os
import signal
import subprocess
import sys
import threading
import time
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
_USUAL_SIGNALS = "signal.signal(2, signal.default_int_handler); signal.signal(1, signal.SIG_DFL)"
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


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_while_writing(number, source, out):
    stop = f"export.OutputFile.write_constant = lambda *_: signal.raise_signal({int(number)})"
    result = run_command(source, out / "m.xml", f"{_USUAL_SIGNALS}\n{stop}")
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    left = contents(out)
    assert {name: left.pop(name) for name in EARLIER} == EARLIER
    assert [Path(name).suffix for name in left] == [".part"] * (2 if number == signal.SIGKILL else 0)


def test_nohup_is_obeyed(source, out):
    hang_up = "export.OutputFile.tell = lambda self: signal.raise_signal(signal.SIGHUP) or self._size"
    assert run_command(source, out / "m.xml", f"signal.signal(1, signal.SIG_IGN)\n{hang_up}").returncode == 0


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


@pytest.mark.parametrize(
    ("destination", "side", "options"),
    [("m.xml", "m.bin", {}), ("m.air", "air_weight/m/Const_0_file", {"external_weights": True})],
)
def test_a_side_file_is_replaced_only_with_its_owner(destination, side, options, source, tmp_path):
    main, side = tmp_path / destination, tmp_path / side
    side.parent.mkdir(parents=True, exist_ok=True)
    side.write_bytes(b"precious")
    with pytest.raises(OutputError, match=f"no earlier {destination} that owns it; choose another name"):
        TOOLKIT.convert(source, main, options=options)
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == {source, side}
    assert side.read_bytes() == b"precious"
    main.write_bytes(b"earlier graph")
    TOOLKIT.convert(source, main, options=options)
    assert side.read_bytes() != b"precious"
    main.unlink()
    assert main in TOOLKIT.convert(source, main, options=options).files  # The same bytes lose nothing.


def test_a_checkpoint_is_no_side_file(source, out):
    (out / "m.bin").write_bytes(b"PK\x03\x04 archive/data.pkl")
    with pytest.raises(OutputError, match="is a checkpoint"):
        TOOLKIT.convert(source, out / "m.xml")


@pytest.mark.parametrize("number", [1, 3])
def test_two_conversions_to_one_name_take_turns(number, source, out, tmp_path, monkeypatch):
    """The second arrives between two renames of the first, which goes on once it waits or has ended."""
    other = parse("g (float[9] x) => (y) { y = Add(x, w) }", w=noise(9))
    TOOLKIT.convert(other, tmp_path / "whole" / "m.xml")
    settled, futures = threading.Event(), []
    monkeypatch.setattr("graphferry._io.atomic_output._LOCK_SECONDS", 10_000)
    monkeypatch.setattr("time.sleep", lambda _, sleep=time.sleep: settled.set() or sleep(0.01))

    def arrive():
        futures.append(pool.submit(TOOLKIT.convert, other, out / "m.xml"))
        futures[0].add_done_callback(lambda _: settled.set())
        settled.wait()

    before_rename(monkeypatch, number, arrive)
    with ThreadPoolExecutor() as pool:
        TOOLKIT.convert(source, out / "m.xml")
    futures[0].result()
    assert contents(out) == EARLIER | contents(tmp_path / "whole")


def test_a_replaced_file_keeps_its_mode(source, out):
    modes = {"m.xml": 0o664, "m.bin": 0o600}
    for name, mode in modes.items():
        (out / name).chmod(mode)
    TOOLKIT.convert(source, out / "m.xml")
    assert {name: (out / name).stat().st_mode & 0o777 for name in modes} == modes


def test_the_command_names_a_destination_that_cannot_be_examined(source, tmp_path, monkeypatch):
    def stat(path, *rest, real=os.stat, **keywords):
        if "locked" in Path(path).parent.parts:  # No mode keeps root out.
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return real(path, *rest, **keywords)

    monkeypatch.setattr(os, "stat", stat)
    for name, cause in ("locked/m.xml", "Permission denied"), ("n" * 300 + ".xml", "File name too long"):
        result = CliRunner().invoke(main, ["convert", str(source), str(tmp_path / name)])
        assert result.stderr == f"error: cannot write {tmp_path / name}: {cause}\n"


def test_standard_output_on_a_full_disk(source, out):
    redirect = f"os.dup2(os.open({str(out / 'log')!r}, os.O_WRONLY | os.O_CREAT), 1); os.lseek(1, 1 << 20, 0)"
    result = run_command(
        source, out / "m.xml", f"{redirect}\nresource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20,) * 2)"
    )
    assert (result.returncode, result.stderr) == (
        1,
        "error: cannot write the standard output: File too large\n",
    )


def test_a_name_that_the_pipe_cannot_encode(source, tmp_path):
    result = CliRunner(charset="cp1252").invoke(main, ["convert", str(source), str(tmp_path / "模型.xml")])
    assert result.exit_code == 0
    assert "\\u6a21\\u578b.xml" in result.stdout


def test_nested_metadata(source, tmp_path):
    model = TOOLKIT.load(source)
    model.metadata = {"train": {"epochs": 3, "sizes": [8, np.int64(9)]}, "name": "net"}
    TOOLKIT.save(model, tmp_path / "m.onnx")
    assert TOOLKIT.load(tmp_path / "m.onnx").metadata.items() >= {
        "train.epochs": "3", "train.sizes": "[8, 9]", "name": "net"
    }.items()  # fmt: skip
    assert b"[8, 9]" in TOOLKIT.save(model, tmp_path / "m.xml").files[0].read_bytes()
    model.metadata = {"loop": {"file": object()}}
    with pytest.raises(InvalidModelError, match=r"metadata 'loop\.file'.*give a string"):
        TOOLKIT.save(model, tmp_path / "m.xml")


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
