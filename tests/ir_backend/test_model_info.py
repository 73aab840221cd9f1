"""Layouts, labels and preprocessing, as OpenVINO reads them back."""

import pytest
from onnx import helper

from graphferry.errors import UsageError
from support import TOOLKIT, core, noise, parse

ULTRALYTICS = {"author": "Ultralytics", "task": "detect", "names": "{0: 'person', 1: 'traffic light'}"}


def converted(folder, metadata=None, via=".xml", **options):
    """The model as the runtime reads it, and its `model_info`."""
    model = parse("g (float[1,3,8,6] x) => (y) { y = Conv (x, w) }", w=noise(2, 3, 1, 1))
    helper.set_model_props(model, metadata or {})
    TOOLKIT.convert(model, folder / f"m{via}", **options)
    if via != ".xml":
        TOOLKIT.convert(folder / f"m{via}", folder / "m.xml")
    read = core().read_model(folder / "m.xml")
    return read, read.get_rt_info("model_info").astype(dict) if read.has_rt_info("model_info") else {}


@pytest.mark.parametrize("via", [".xml", ".air"])
def test_the_layout_that_is_fed_and_the_labels_are_written(via, tmp_path):
    model, info = converted(tmp_path, via=via, layout="nhwc", labels=["a <cat>", "dog"])
    assert str(model.get_parameters()[0].layout) == "[N,H,W,C]"
    assert info == {"labels": "a_<cat> dog"}


@pytest.mark.parametrize("text", ["猫\ntop hat", "\ufeff猫\r\ntop hat\r\n\r\n \r\n", " 猫 \rtop\that\r"])
def test_a_labels_file_reads_the_same_however_it_was_saved(text, tmp_path):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    assert converted(tmp_path, labels=tmp_path / "labels.txt")[1] == {"labels": "猫 top_hat"}


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"a\n\nb", "line 2 .* is blank"), (b"\n", "is empty"), ("a".encode("utf-16"), "not UTF-8")],
)
def test_a_labels_file_that_cannot_be_meant_is_refused(data, message, tmp_path):
    (tmp_path / "labels.txt").write_bytes(data)
    with pytest.raises(UsageError, match=message):
        converted(tmp_path, labels=tmp_path / "labels.txt")


def test_an_ultralytics_export_describes_itself(tmp_path):
    model, info = converted(tmp_path, ULTRALYTICS)
    assert str(model.get_parameters()[0].layout) == "[N,C,H,W]"
    assert info["labels"] == "person traffic_light"
    assert (info["model_type"], info["scale_values"], info["reverse_input_channels"]) == (
        "YOLOv8",
        "255",
        "True",
    )


def test_steps_that_are_in_the_model_are_not_asked_for_again(tmp_path):
    steps = {"input_type": "u8", "layout": "NHWC", "reverse_channels": True, "scale": 255, "resize": True}
    info = converted(tmp_path, ULTRALYTICS, **steps)[1]
    assert not info.keys() & {"scale_values", "reverse_input_channels", "pad_value"}
    assert (info["embedded_processing"], info["orig_height"], info["orig_width"]) == ("True", "8", "6")


def test_names_that_are_no_table_are_left_out(tmp_path):
    assert "labels" not in converted(tmp_path, ULTRALYTICS | {"names": "open('x')"})[1]
