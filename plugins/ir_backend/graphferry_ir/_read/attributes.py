"""From the text of a layer's <data> to attributes, element types and shapes."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

from graphferry.errors import InvalidModelError
from graphferry.graph import Dim, ElementType, Expr, Shape
from graphferry_ir._vocabulary import PRECISIONS, TYPE_NAMES

TYPES = {name.lower(): type for names in (TYPE_NAMES, PRECISIONS) for type, name in names.items() if type}
MAX_RANK = 64
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


def element_type(text: str) -> ElementType:
    if (type := TYPES.get(text.strip().lower())) is None:
        raise InvalidModelError(f"ONNX has no element type like {text!r:.40}")
    return type


def shape_of(text: str) -> Shape | None:
    """A shape such as "?,3,1..8". None stands for any rank."""
    text = text.strip().removeprefix("[").removesuffix("]")
    try:
        shape = None if text == "..." else tuple(map(_dim, _items(text)))
    except ValueError:
        raise InvalidModelError(f"{text!r:.60} is not a shape") from None
    if shape and len(shape) > MAX_RANK:
        raise InvalidModelError(f"a shape has more than {MAX_RANK} axes")
    return shape


def _dim(text: str) -> Dim:
    first, dots, last = (".." if text in ("?", "-1") else text).partition("..")
    low, high = _integer(first or "0"), math.inf if last in ("", "-1") else _integer(last)
    if not 0 <= low <= high:
        raise ValueError
    return Expr.unknown(low, high) if dots and low < high else low


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")] if text.strip() else []


def _integer(text: str) -> int:
    if not -(2**63) <= (number := int(text)) < 2**63:
        raise ValueError
    return number


def _word(text: str) -> str:
    return text.strip().lower()


def _number_or_word(text: str) -> int | float | str:
    for kind in _integer, float:
        try:
            return kind(text)
        except ValueError:
            pass
    return _word(text)


def _list(kind: Callable[[str], Any]) -> Callable[[str], tuple[Any, ...]]:
    return lambda text: tuple(map(kind, _items(text)))


# Across IR's ops, one name has one kind.
_NAMES: dict[Callable[[str], Any], str] = {
    _list(_integer): """axes begin_mask dilations ellipsis_mask end_mask kernel new_axis_mask output_padding
        output_roi output_size pads_begin pads_end rates reduction_axes shrink_axis_mask sizes strides""",
    _list(float): "activations_alpha activations_beta",
    _list(_word): "activations",
    _integer: """axis batch_axis batch_dims block_size deformable_group global_seed group hidden_size levels
        num_groups num_splits op_seed pooled_h pooled_w sampling_ratio seq_axis size""",
    float: "alpha beta bias clip cube_coeff eps epsilon max min spatial_scale",
    lambda text: _FLAGS[_word(text)]: """across_channels align_corners allow_axis_skip antialias
        bilinear_interpolation_pad causal detect_negative detect_positive exclude_pad exclusive keep_dims
        linear_before_reset m_pythondiv normalize_variance reverse right_mode sort_result_descending sorted
        special_zero stable transpose_a transpose_b transpose_frames use_init_val with_right_bound""",
    lambda text: TYPES.get(
        _word(text), text
    ): "count_element_type destination_type index_element_type output_type",
    str: "equation",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}


@functools.lru_cache(maxsize=1024)
def _attribute(key: str, text: str) -> tuple[str, Any]:
    name = key.replace("-", "_")
    try:
        return name, _KINDS.get(name, _number_or_word)(text)
    except (
        KeyError,
        ValueError,
    ):  # No rule has such a parameter, so the layer is refused if an output needs it.
        return f"{name} (malformed)", text


def attributes_of(data: Mapping[str, str]) -> dict[str, Any]:
    """A layer's attributes, with words in lower case. Equal shapes are a case of NumPy's broadcasting."""
    found = dict(map(_attribute, data, data.values()))
    if found.get("auto_broadcast") in ("numpy", "none", "explicit"):
        del found["auto_broadcast"]
    return found
