"""ONNX files in text form: ONNX's own syntax, protobuf's, and JSON."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from graphferry.errors import InvalidModelError

if TYPE_CHECKING:
    import onnx

_LEAD = r"(?:\s|#[^\n]*\n)*"
# Under onnx's names for them.
_FORMS = {
    "onnxtxt": r"<\s*(ir_version|opset_import|producer_name)\s*:",
    "textproto": r"ir_version\s*:",
    "json": r'\{\s*"(ir_version|irVersion)"',
}


def text_form(head: bytes) -> str | None:
    """The form of a file that starts with these bytes, if it is a model in text."""
    text = _decoded(head)
    return next((form for form, start in _FORMS.items() if re.match(_LEAD + start, text)), None)


def parse_text(path: Path) -> onnx.ModelProto | None:
    """The model in a file, if that is in text form."""
    with path.open("rb") as file:
        head = file.read(1024)
        if head.startswith(b"\x08") or not (form := text_form(head)):
            return None
        text = _decoded(head + file.read())
    import onnx
    from google.protobuf import json_format, text_format

    try:
        if form == "onnxtxt":
            return onnx.parser.parse_model(text)
        parse = json_format.Parse if form == "json" else text_format.Parse
        return parse(text, onnx.ModelProto())
    except (
        onnx.parser.ParseError,
        json_format.Error,
        text_format.Error,
        RecursionError,
        RuntimeError,
        ValueError,
        IndexError,
    ) as error:
        cause = " ".join(str(error).split())[:300]
        raise InvalidModelError(f"it is ONNX in text form, but cannot be parsed: {cause}") from error


def _decoded(data: bytes) -> str:
    """Some shells of Windows redirect to UTF-16."""
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
