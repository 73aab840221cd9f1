"""A model's metadata, with what OpenVINO's tools read: layouts, and Model API's `model_info`."""

import ast
import re
from collections.abc import Mapping

from lxml import etree

from graphferry.graph import Expr, Model, Value
from graphferry_ir._write.names import xml_text

_ULTRALYTICS_TYPES = {"detect": "YOLOv8", "classify": "Classification"}
_MAX_NAMES = 1 << 20  # Characters of Ultralytics' table of names that are parsed.


def model_info(model: Model, runtime_options: Mapping[str, str]) -> etree._Element:
    """The model's <rt_info>: its metadata where ovc puts it, the names of its dims, and `model_info`."""
    dims = {
        value.name: ",".join(dim.name or "?" if isinstance(dim, Expr) else str(dim) for dim in value.shape)
        for value in model.graph.inputs
        if any(isinstance(dim, Expr) and dim.name for dim in value.fact.shape or ())
    }
    info = etree.Element("rt_info")
    others = {key: text for key, text in model.metadata.items() if not key.startswith("model_info.")}
    for group, entries in (
        ("framework", others),
        ("input_dims", dims),
        ("runtime_options", runtime_options),
        ("model_info", _model_api_entries(model)),
    ):
        parent = etree.SubElement(info, group) if entries else info
        for key, text in entries.items():
            if key.isascii() and key.isidentifier() and key != "info":
                etree.SubElement(parent, key, value=xml_text(text))
            else:
                etree.SubElement(parent, "info", name=xml_text(key), value=xml_text(text))
    return info


def input_layouts(model: Model) -> dict[Value, str]:
    """The layout of each input that has a known one, as in "[N,H,W,C]"."""
    default = "NCHW" if _is_ultralytics(model.metadata) else ""
    found = {}
    for value in model.graph.inputs:
        letters = model.metadata.get(f"layout.{value.name}", default)
        if re.fullmatch("[NCDHW]+", letters) and len(set(letters)) == len(letters) == len(
            value.fact.shape or ()
        ):
            found[value] = f"[{','.join(letters)}]"
    return found


def _model_api_entries(model: Model) -> dict[str, str]:
    """The entries of `model_info`. Model API runs the steps that they name, so ours are left out."""
    metadata = model.metadata
    entries = _from_ultralytics(metadata) if _is_ultralytics(metadata) else {}
    entries |= {k.removeprefix("model_info."): v for k, v in metadata.items() if k.startswith("model_info.")}
    done = {
        key.rpartition(".")[2]: text for key, text in metadata.items() if key.startswith("preprocessing.")
    }
    for step, key in (
        ("mean", "mean_values"),
        ("scale", "scale_values"),
        ("reverse_channels", "reverse_input_channels"),
    ):
        if step in done:
            entries.pop(key, None)
    if "resize" in done:
        height, _, width = done["resize"].partition(" ")
        entries.pop("pad_value", None)
        entries.update(
            embedded_processing="True", resize_type="standard", orig_height=height, orig_width=width
        )
    return entries


def _is_ultralytics(metadata: Mapping[str, str]) -> bool:
    return metadata.get("author") == "Ultralytics" and "task" in metadata


def _from_ultralytics(metadata: Mapping[str, str]) -> dict[str, str]:
    """Its models take RGB from 0 to 1, and all but the classifiers a letterbox of grey."""
    entries = {"reverse_input_channels": "True", "scale_values": "255"}
    if model_type := _ULTRALYTICS_TYPES.get(metadata["task"]):
        entries["model_type"] = model_type
    if metadata["task"] != "classify":
        entries.update(resize_type="fit_to_window_letterbox", pad_value="114", iou_threshold="0.7")
    try:
        names = ast.literal_eval(metadata.get("names", "")[:_MAX_NAMES])
        entries["labels"] = " ".join("_".join(str(names[k]).split()) or "_" for k in range(len(names)))
    except (LookupError, MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        pass  # The names stay under `framework`, as the source had them.
    return entries
