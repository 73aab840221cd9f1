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


def _flag(text: str) -> bool:
    return _FLAGS[_word(text)]


def _flag_or_float(text: str) -> float:
    return _flag(text) if _word(text) in _FLAGS else float(text)


def _type(text: str) -> ElementType | str:
    return TYPES.get(_word(text), text)


# Across IR's ops, one name has one kind.
_NAMES: dict[Callable[[str], Any], str] = {
    _list(_integer): """axes begin_mask dilations ellipsis_mask end_mask keep_top_k kernel mask new_axis_mask
        output_padding output_roi output_size pads_begin pads_end rates reduction_axes shrink_axis_mask sizes
        stride strides""",
    _list(float): """activations_alpha activations_beta anchors aspect_ratio density fixed_ratio fixed_size
        height max_size min_size variance width""",
    _list(_word): "activations",
    _integer: """axis background_label_id batch_axis batch_dims block_size classes coords deformable_group
        end_axis global_seed group hidden_size levels num num_groups num_splits op_seed pooled_h pooled_w
        sampling_ratio seq_axis size top_k""",
    float: """alpha beta bias confidence_threshold cube_coeff eps epsilon max min nms_threshold offset
        spatial_scale step step_h step_w""",
    _flag: """across_channels align_corners allow_axis_skip antialias bilinear_interpolation_pad causal
        clip_after_nms clip_before_nms ctc_merge_repeated decrease_label_id detect_negative detect_positive
        do_softmax exclude_pad exclusive flip input_forget keep_dims linear_before_reset log_probs
        m_pythondiv merge_repeated min_max_aspect_ratios_order normalize_variance normalized reverse
        right_mode scale_all_sizes share_location sort_result_descending sorted special_zero stable
        transpose_a transpose_b transpose_frames use_init_val variance_encoded_in_target with_replacement
        with_right_bound""",
    _flag_or_float: "clip",
    _type: """classes_index_type convert_type count_element_type destination_type index_element_type
        output_type sequence_length_type""",
    str: "equation",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}


@functools.lru_cache(maxsize=1024)
def _attribute(key: str, text: str) -> tuple[str, Any]:
    """A malformed one gets a name that no rule takes, so its layer is refused if an output needs it."""
    name = key.replace("-", "_")
    try:
        return name, _KINDS.get(name, _number_or_word)(text)
    except (KeyError, ValueError):
        return f"{name} (malformed)", text


def attributes_of(data: Mapping[str, str]) -> dict[str, Any]:
    """A layer's attributes, with words in lower case. Equal shapes are a case of NumPy's broadcasting."""
    found = dict(map(_attribute, data, data.values()))
    if found.get("auto_broadcast") in ("numpy", "none", "explicit"):
        del found["auto_broadcast"]
    return found
