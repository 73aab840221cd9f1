"""A file of the wrong sort is named for what it is."""

import gzip
import io
import os
import pickle
import zipfile

import numpy as np
import pytest
import safetensors.numpy
from click.testing import CliRunner

import graphferry
from graphferry.cli import main
from graphferry.errors import InvalidModelError
from graphferry.plugin import Frontend
from support import TOOLKIT, parse

RELU = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }")


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, b"data")
    return buffer.getvalue()


SORTS = {
    "is empty": b"",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 5\n",
    "git annex get": b"/annex/objects/SHA256E-s5--00.onnx\n",
    "web page": b"\n\n<!DOCTYPE html>\n<html lang='en'>",
    "is a PyTorch checkpoint": zipped("archive/data.pkl"),
    "is a zip archive": zipped("model.onnx"),
    "pickle": pickle.dumps({"weight": 1}, protocol=2),
    "safetensors": safetensors.numpy.save({"w": np.zeros(4, np.float32)}),
    "GGUF": b"GGUF\x03\x00\x00\x00" + bytes(16),
    "HDF5": b"\x89HDF\r\n\x1a\n" + bytes(16),
    "TensorFlow Lite": b"\x1c\x00\x00\x00TFL3" + bytes(16),
    "compressed": gzip.compress(RELU.SerializeToString(), mtime=0),
    "not OpenVINO IR": b'<?xml version="1.0"?>\n<svg version="11">',
    "all zeros": bytes(5000),
    "JSON": b'{"error": "Invalid username or password."}',
    "plain text": b"Entry not found",
}


@pytest.mark.parametrize("sort", SORTS)
@pytest.mark.parametrize("name", ["m.onnx", "m.air", "download"])
def test_the_sort_is_named(sort, name, tmp_path):
    (path := tmp_path / name).write_bytes(SORTS[sort])
    result = CliRunner().invoke(main, ["convert", str(path), str(tmp_path / "out.xml")])
    assert result.exit_code == 1
    assert result.stderr.startswith(f"error: {path} is ")
    assert sort in result.stderr.replace(str(path), "")
    assert list(tmp_path.iterdir()) == [path]


def test_debug_shows_the_exception(tmp_path):
    result = CliRunner().invoke(main, ["convert", "--debug", str(tmp_path / "m.onnx")])
    assert isinstance(result.exception, InvalidModelError)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.mkdir(), "is a folder"),
        (lambda path: os.mkfifo(path), "is a pipe"),
        (lambda path: path.symlink_to("gone"), "links to gone, which does not exist"),
        (lambda path: path.symlink_to(path), "cannot be read"),
    ],
)
def test_what_is_not_a_file(make, cause, tmp_path):
    make(tmp_path / "m.onnx")
    with pytest.raises(InvalidModelError, match=cause):
        TOOLKIT.load(tmp_path / "m.onnx")


def test_an_unreadable_file(tmp_path, monkeypatch):
    def denied(*_):
        raise PermissionError(13, "Permission denied")

    (path := tmp_path / "m.onnx").write_bytes(RELU.SerializeToString())
    monkeypatch.setattr(type(path), "open", denied)  # Mode bits would not stop the root user.
    with pytest.raises(InvalidModelError, match="cannot be read: Permission denied"):
        TOOLKIT.load(path)


def test_a_model_without_a_suffix_is_recognised(tmp_path):
    (path := tmp_path / "download").write_bytes(RELU.SerializeToString())
    assert [node.op for node in TOOLKIT.load(path).graph] == ["Relu"]


@pytest.mark.parametrize("recognizes", [None, lambda head: head.startswith(b"PK")])
def test_a_plugin_may_read_one_of_those_sorts(recognizes, tmp_path):
    class Plugin:
        @graphferry.hookimpl
        def graphferry_frontends(self):
            return [Frontend("bundle", [".bundle"], lambda *_: TOOLKIT.load(RELU), recognizes)]

    (path := tmp_path / "m.bundle").write_bytes(zipped("graph"))
    assert len(graphferry.Toolkit([Plugin()]).load(path).graph) == 1
