"""The attribute `quantize_factor`, in the nested form in which GE stores it."""

from dataclasses import asdict, dataclass, fields
from typing import Any

from graphferry.errors import InvalidModelError
from graphferry_ge.opdesc._descs import Attribute, NamedAttributes
from graphferry_ge.opdesc._graph import OpDesc

_KEY = "quantize_factor"


@dataclass(frozen=True)
class QuantizeParameters:
    """The scale and offsets of one step. Each has its bytes, and their position among the weights."""

    scale_mode: int = 0
    scale_value: bytes = b""
    scale_offset: int = 0
    offset_data_value: bytes = b""
    offset_data_offset: int = 0
    offset_weight_value: bytes = b""
    offset_weight_offset: int = 0
    offset_pad_value: bytes = b""
    offset_pad_offset: int = 0


@dataclass(frozen=True)
class QuantizeCalculation:
    """The factors that are worked out ahead, under GE's own spellings."""

    offsetw: bytes = b""
    offsetw_offset: int = 0
    offsetd: bytes = b""
    offsetd_offset: int = 0
    scalereq: bytes = b""
    scaledreq_offset: int = 0
    offsetdnext: bytes = b""
    offsetdnext_offset: int = 0


@dataclass(frozen=True)
class QuantizeFactor:
    """How an op is quantized, in the scheme of GE's early releases."""

    quantize_algo: int = 0
    scale_type: int = 0
    quantize_param: QuantizeParameters | None = None
    dequantize_param: QuantizeParameters | None = None
    requantize_param: QuantizeParameters | None = None
    quantizecalc_param: QuantizeCalculation | None = None


_GROUPS: dict[str, type[QuantizeParameters | QuantizeCalculation]] = {
    "quantize_param": QuantizeParameters,
    "dequantize_param": QuantizeParameters,
    "requantize_param": QuantizeParameters,
    "quantizecalc_param": QuantizeCalculation,
}


def has_quantize_factor(op: OpDesc) -> bool:
    return _KEY in op.attributes


def set_quantize_factor(op: OpDesc, factor: QuantizeFactor) -> None:
    entries: dict[str, Attribute] = {"quantize_algo": factor.quantize_algo, "scale_type": factor.scale_type}
    for name, kind in _GROUPS.items():
        group = getattr(factor, name)
        entries[name] = NamedAttributes("", asdict(group or kind()))
        entries[f"has_mutable_{name}"] = group is not None
    op.attributes[_KEY] = NamedAttributes("", entries)


def get_quantize_factor(op: OpDesc) -> QuantizeFactor:
    stored = op.attributes.get(_KEY)
    if not isinstance(stored, NamedAttributes):
        raise InvalidModelError(f"{op} has no {_KEY}")
    entries = _plain_fields(QuantizeFactor, stored)
    for name, kind in _GROUPS.items():
        group = stored.attributes.get(name)
        if isinstance(group, NamedAttributes) and stored.attributes.get(f"has_mutable_{name}", True):
            entries[name] = kind(**_plain_fields(kind, group))
    return QuantizeFactor(**entries)


def _plain_fields(kind: Any, stored: NamedAttributes) -> dict[str, Any]:
    found = ((field, stored.attributes.get(field.name)) for field in fields(kind))
    return {field.name: value for field, value in found if type(value) is type(field.default)}
