"""The ops of ai.onnx.ml that prepare features."""

from typing import Any, NoReturn

import numpy as np

from graphferry.errors import InvalidModelError, Unsupported
from graphferry.graph import Array, ElementType, Value
from graphferry.opset import Builder, OpRules
from graphferry_onnx._ops._scores import ML

rules = OpRules()

_FLOAT = ElementType.FLOAT
_DTYPES: dict[str, Any] = {"floats": np.float32, "int64s": np.int64, "strings": object}


@rules.decomposes(f"{ML}.Scaler")
def scaler(op: Builder, x: Value, *, offset: tuple[float, ...] = (), scale: tuple[float, ...] = ()) -> Value:
    wide = x if x.type is ElementType.DOUBLE else op.cast(x, _FLOAT)
    return op.cast(op.Mul(op.Sub(wide, offset or 0), scale or 1), _FLOAT)


@rules.decomposes(f"{ML}.Normalizer")
def normalizer(op: Builder, x: Value, *, norm: str) -> Value:
    reductions = {"MAX": "ReduceMax", "L1": "ReduceL1", "L2": "ReduceL2"}
    if norm not in reductions:
        raise Unsupported(f"norm={norm!r} is not one of {', '.join(reductions)}")
    x = op.cast(x, _FLOAT)
    divisor = op.call(reductions[norm], x, [-1])
    return op.Div(x, op.Where(op.Equal(divisor, 0), 1, divisor))


@rules.decomposes(f"{ML}.Binarizer")
def binarizer(op: Builder, x: Value, *, threshold: float) -> Value:
    return op.cast(op.Greater(x if x.type.is_float else op.cast(x, _FLOAT), threshold), x.type)


@rules.decomposes(f"{ML}.Imputer")
def imputer(
    op: Builder,
    x: Value,
    *,
    imputed_value_floats: tuple[float, ...] = (),
    imputed_value_int64s: tuple[int, ...] = (),
    replaced_value_float: float,
    replaced_value_int64: int,
) -> Value:
    missing = replaced_value_float if x.type.is_float else replaced_value_int64
    imputed = imputed_value_floats if x.type.is_float else imputed_value_int64s
    if not imputed:
        raise InvalidModelError(f"it has no imputed values for {x.type}")
    return op.Where(op.IsNaN(x) if np.isnan(missing) else op.Equal(x, missing), imputed, x)


@rules.decomposes(f"{ML}.ArrayFeatureExtractor")
def array_feature_extractor(op: Builder, x: Value, indices: Value) -> Value:
    picked = op.Gather(x, op.Reshape(indices, [-1]), axis=-1)
    return op.Unsqueeze(picked, [0]) if x.rank == 1 else picked


@rules.decomposes(f"{ML}.FeatureVectorizer")
def feature_vectorizer(op: Builder, *parts: Value, inputdimensions: tuple[int, ...] = ()) -> Value:
    """Join the inputs, each cut or padded to its stated width."""
    if len(inputdimensions) != len(parts):
        raise InvalidModelError(f"it states {len(inputdimensions)} widths for {len(parts)} inputs")
    columns = []
    for part, width in zip(parts, inputdimensions, strict=True):
        cut = op.Slice(op.Flatten(op.cast(part, _FLOAT), axis=int(part.rank > 1)), [0], [width], [1])
        columns.append(op.Pad(cut, [0, 0, 0, op.Sub(width, op.dim(cut, 1))]))
    return op.Concat(*columns, axis=1)


def _listed(attributes: dict[str, Any], name: str) -> Array:
    """The one attribute of this name that is given, whatever the type that its suffix stands for."""
    if tensor := attributes.get(f"{name}_tensor"):
        return np.reshape(tensor.numpy(), -1)
    for suffix, dtype in _DTYPES.items():
        if values := attributes.get(f"{name}_{suffix}"):
            return np.array(values, dtype)
    raise InvalidModelError(f"it has no {name}")


def _look_up(op: Builder, x: Value, keys: Array, values: Array, default: object) -> Value:
    if len(keys) != len(values):
        raise InvalidModelError(f"it has {len(keys)} keys for {len(values)} values")
    places = op.call("graphferry.IndexIn", x, op.constant(keys))
    return op.Gather(np.append(values, np.array([default], values.dtype)), places)


@rules.decomposes(f"{ML}.LabelEncoder")
def label_encoder(op: Builder, x: Value, **attributes: Any) -> Value:
    values, default = _listed(attributes, "values"), attributes.get("default_tensor")
    suffix = {"f": "float", "i": "int64"}.get(values.dtype.kind, "string")
    default = default.numpy().item() if default else attributes[f"default_{suffix}"]
    return _look_up(op, x, _listed(attributes, "keys"), values, default)


@rules.decomposes(f"{ML}.CategoryMapper")
def category_mapper(
    op: Builder,
    x: Value,
    *,
    cats_int64s: tuple[int, ...] = (),
    cats_strings: tuple[str, ...] = (),
    default_int64: int,
    default_string: str,
) -> Value:
    ints, strings = np.array(cats_int64s, np.int64), np.array(cats_strings, object)
    if x.type is ElementType.STRING:
        return _look_up(op, x, strings, ints, default_int64)
    return _look_up(op, x, ints, strings, default_string)


@rules.decomposes(f"{ML}.OneHotEncoder")
def one_hot_encoder(op: Builder, x: Value, *, zeros: int, **categories: Any) -> Value:
    if not zeros:
        op.warn("an unknown category gives zeros, since the converted model cannot fail as zeros=0 asks")
    keys = x if x.type is ElementType.STRING else op.cast(x, ElementType.INT64)
    listed = _listed(categories, "cats")
    places = op.Unsqueeze(op.call("graphferry.IndexIn", keys, op.constant(listed)), [-1])
    return op.cast(op.Equal(places, np.arange(len(listed), dtype=np.int32)), _FLOAT)


@rules.decomposes(f"{ML}.ZipMap")
def zip_map(op: Builder, scores: Value, **labels: Any) -> Value:
    """Give the scores as they are: no format that is written has maps, and the keys never change."""
    keys = labels.get("classlabels_strings") or labels.get("classlabels_int64s") or ()
    scores = op.Unsqueeze(scores, [0]) if scores.rank == 1 else scores
    if scores.rank != 2 or (isinstance(scores.shape[1], int) and scores.shape[1] != len(keys)):
        raise InvalidModelError(f"it has {len(keys)} labels for scores of {scores.fact}")
    shown = ", ".join(map(repr, keys[:5])) + ", ..." * (len(keys) > 5)
    op.warn(
        f"its list of maps becomes a tensor, with a row for each sample and a column for {shown}; "
        "the labels are in the metadata, under class_labels"
    )
    return scores


@rules.decomposes(f"{ML}.CastMap", f"{ML}.DictVectorizer")
def from_map(op: Builder, x: Value, **attributes: Any) -> NoReturn:
    keys = attributes.get("string_vocabulary") or attributes.get("int64_vocabulary") or ()
    given = f"{op.node.outputs[0].name}[?,{len(keys) or '?'}]{{float32}}"
    raise Unsupported(f"a map cannot be an input; pass its values as a tensor, with --input {given!r}")
