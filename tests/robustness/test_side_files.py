"""A model cannot pull in a file from outside its folder."""

import os

import numpy as np
import pytest

from graphferry.errors import InvalidModelError
from support import TOOLKIT, noise, parse

WEIGHT = noise(64)


def save(path, location, **entries):
    model = parse("g (float[64] x) => (float[64] y) { y = Add(x, w) }")
    tensor = model.graph.initializer.add(name="w", data_type=1, dims=[64], data_location=1)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    return path


def weight_of(path):
    return next(iter(TOOLKIT.load(path).graph)).outputs[0].array()


@pytest.fixture
def private(tmp_path):
    (tmp_path / "private").write_bytes(WEIGHT.tobytes())
    return tmp_path / "private"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model" / "sub").mkdir(parents=True)
    return tmp_path / "model"


@pytest.mark.parametrize("name", ["{}", "../private", "sub/../../private", "..\\private", "C:private"])
def test_a_name_that_leaves_the_folder(name, folder, private):
    with pytest.raises(InvalidModelError, match="outside the model's folder"):
        weight_of(save(folder / "m.onnx", name.format(private)))


@pytest.mark.parametrize(("name", "target"), [("link", "../private"), ("link/private", "..")])
def test_a_link_that_leaves_the_folder(name, target, folder, private):
    (folder / "link").symlink_to(target)
    with pytest.raises(InvalidModelError, match=r"links to .*private, outside the model's folder"):
        weight_of(save(folder / "m.onnx", name))


def test_subfolders_and_links_that_stay_inside(folder, tmp_path):
    (folder / "sub" / "w").write_bytes(b"padding" + WEIGHT.tobytes() + b"more")
    (folder / "link").symlink_to("sub/w")
    (tmp_path / "alias").symlink_to(folder)
    for name in "./sub/w", "link":
        np.testing.assert_array_equal(weight_of(save(tmp_path / "alias" / "m.onnx", name, offset=7)), WEIGHT)


def test_the_cache_of_a_model_hub(folder, tmp_path, private):
    (blobs := tmp_path / "blobs").mkdir()
    (blobs / "9f2c").write_bytes(WEIGHT.tobytes())
    (folder / "m.onnx").symlink_to(save(blobs / "41d8", "m.onnx_data"))
    (side := folder / "m.onnx_data").symlink_to("../blobs/9f2c")
    np.testing.assert_array_equal(weight_of(folder / "m.onnx"), WEIGHT)
    side.unlink()
    side.symlink_to(private)
    with pytest.raises(InvalidModelError, match="outside the model's folder"):
        weight_of(folder / "m.onnx")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "is missing"),
        (lambda path: path.write_bytes(bytes(255)), "too short: it has 255 bytes"),
        (
            lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n" + " " * 300),
            "LFS pointer",
        ),
        (lambda path: path.mkdir(), "is a folder"),
        (lambda path: os.mkfifo(path), "is a pipe"),
    ],
)
def test_a_side_file_that_does_not_hold_the_data(make, cause, folder):
    make(folder / "weights")
    with pytest.raises(InvalidModelError, match=f"the tensor 'w'.*weights.*{cause}"):
        weight_of(save(folder / "m.onnx", "weights"))


@pytest.mark.parametrize(
    "entries", [{"offset": -4}, {"length": -4}, {"length": 8}, {"offset": "x"}, {"offset": 2**70}]
)
def test_a_wrong_place(entries, folder):
    (folder / "w").write_bytes(bytes(1000))
    with pytest.raises(InvalidModelError, match="the tensor 'w'"):
        weight_of(save(folder / "m.onnx", "w", **entries))


@pytest.mark.parametrize("name", ["", "a\0b", "n" * 5000])
def test_a_name_that_is_no_file_name(name, folder):
    with pytest.raises(InvalidModelError, match="the tensor 'w'"):
        weight_of(save(folder / "m.onnx", name))
