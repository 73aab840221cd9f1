"""Reads the shaping options, from the command's text or from Python's values.

Only UsageError comes out. Whether a name exists is for the caller to say.
"""

import json
import math
import numbers
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from graphferry.errors import InvalidModelError, UsageError
from graphferry.graph import Array, Dim, ElementType
from graphferry.passes._shaping.formulas import MAX_DIM, parse_formula

_T = TypeVar("_T")
_RANGE = re.compile(r"([0-9]{0,19})\s*(?:\.\.|~)\s*([0-9]{0,19})")
_INTEGER = re.compile(r"-?[0-9]{1,19}")
_ASSIGNMENT = re.compile(r'(.+?)=\s*(\[[^=]*\]|"[^"]*"|[^=,]*)\s*(?:,|\Z)', re.DOTALL)
_AFTER_NAME = re.compile(r"\s*(?:\[([^\[\]]*)\])?\s*(?:\{(\w*)\})?\s*(?:,|\Z)")
_TYPES = {str(type): type for type in ElementType} | {"boolean": ElementType.BOOL}
_FAMILIES = {"bf": "bfloat", "f": "float", "i": "int", "u": "uint"}
_WORD = re.compile(r'"[^"]*"|[-+.\w]+')


class Span(NamedTuple):
    """The sizes that an axis may have, both ends included."""

    low: int = 0
    high: float = math.inf


Spans: TypeAlias = tuple[Span, ...]


class Entry(NamedTuple):
    """One item of a list of tensors."""

    name: str
    shape: Spans | None = None
    type: ElementType | None = None


def parse_dims(option: object) -> dict[str, Span | Dim]:
    """`batch=1`, `sequence=1..512`, `total=2*past`."""
    return _unique((name, _binding(name, value)) for name, value in _assignments(option, "dim", "batch=1"))


def parse_freeze(option: object) -> dict[str, Array]:
    """`sr=16000`, `scales=[0.5,1]`, `language="en"`."""
    pairs = _assignments(option, "frozen input", "sr=16000")
    is_text = not isinstance(option, Mapping)
    return _unique((name, _array(name, _literal(name, value) if is_text else value)) for name, value in pairs)


def parse_outputs(option: object, known: Container[str]) -> list[str]:
    """`a,b`."""
    entries = [entry for item in _items(option) for entry in _entries(_name(item), known)]
    if dressed := [entry.name for entry in entries if entry != Entry(entry.name)]:
        raise UsageError(f"the output {dressed[0]!r} cannot be given a shape or a type")
    return list(_unique((entry.name, None) for entry in entries))


def parse_inputs(option: object, known: Container[str]) -> list[Entry]:
    """ovc's `x[1,3,?,1..8],y`, or `[1,3],[?,3]`, for which all names are empty; and `t[1,3]{f32}`."""
    items = list(option.items()) if isinstance(option, Mapping) else _items(option)
    if any(isinstance(item, numbers.Integral) for item in items):
        items = [items]  # The shape of the only input.
    entries: list[Entry] = []
    for item in items:
        if isinstance(item, str) and _is_atc_form(item, known):
            entries += [Entry(*pair) for pair in parse_input_shape(item).items()]
        elif isinstance(item, str):
            entries += _entries(item, known)
        elif isinstance(option, Mapping) or _is_named_shape(item):
            entries.append(_entry(_name(item[0]), *item[1:]))
        else:
            entries.append(Entry("", _shape(item)))
    named = _unique((entry.name, None) for entry in entries if entry.name)
    if 0 < len(named) < len(entries):
        raise UsageError("give every input's shape a name, or none")
    return entries


def _is_atc_form(text: str, known: Container[str]) -> bool:
    """Whether text is a known name, a colon and a shape. `x:1` alone may be a misspelt name, and is not."""
    name, _, shape = text.partition(";")[0].rpartition(":")
    is_listed = text in known or text.partition(",")[0] in known
    return (
        name.strip() in known
        and not is_listed
        and bool(re.fullmatch(r"[-\d\s?.~[\]]*,[-\d\s,?.~[\]]*", shape))
    )


def parse_input_shape(option: object, inputs: Sequence[str] = ()) -> dict[str, Spans]:
    """atc's `x:1,3,224,224;y:-1,1~8`. The last colon counts, since names often hold one.

    Shapes without names, as in mo's `[1,3,224,224],[1,8]`, are one for each of `inputs`.
    """
    if isinstance(option, Mapping):
        return {_name(name): _shape(shape) for name, shape in option.items()}
    items = _items(option)
    if items and all(isinstance(item, numbers.Integral) for item in items):
        items = [",".join(map(str, items))]
    parts = [part for item in items for part in _name(item).rstrip("; ").split(";")]
    if inputs and parts and all(re.fullmatch(r"[-\d\s,?.~[\]()]+", part) for part in parts):
        shapes = [shape for part in parts for shape in re.findall(r"[\[(]([^][()]*)[\])]", part) or [part]]
        if len(shapes) != len(inputs):
            raise UsageError(
                f"{len(shapes)} shapes without names do not fit {len(inputs)} inputs; "
                f"name each, as in --input_shape '{inputs[0]}:{shapes[0]}'"
            )
        return dict(zip(inputs, map(_shape, shapes), strict=True))
    entries = [part.rpartition(":") for part in parts]
    for part, (name, _, _) in zip(parts, entries, strict=True):
        if not name.strip():
            raise UsageError(f"{part!r} is not a name with a shape, such as x:1,3,224,224")
    return _unique((name.strip(), _shape(shape)) for name, _, shape in entries)


def _items(option: object) -> list[Any]:
    if option is None:
        return []
    return [option] if isinstance(option, str) else _list(option)


def _list(value: object) -> list[Any]:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, Iterable) or isinstance(value, bytes | Mapping | set | frozenset | range):
        raise UsageError(f"expected text or a list, not {value!r:.60}")
    return list(value)


def _name(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise UsageError(f"expected a name, not {value!r:.60}")
    return value


def _is_named_shape(item: Any) -> bool:
    if not isinstance(item, list | tuple) or len(item) not in (2, 3) or not isinstance(item[0], str):
        return False
    return _span_or_none(item[0]) is None


def _unique(pairs: Iterable[tuple[str, _T]]) -> dict[str, _T]:
    found: dict[str, _T] = {}
    for name, value in pairs:
        if name in found:
            raise UsageError(f"{name!r} is given twice")
        found[name] = value
    return found


def _assignments(option: object, what: str, example: str) -> Iterator[tuple[str, Any]]:
    if isinstance(option, Mapping):
        yield from ((_name(name), value) for name, value in option.items())
        return
    for text in map(_name, _items(option)):
        position = 0
        while position < len(text):
            match = _ASSIGNMENT.match(text, position)
            if not match or not match[1].strip():
                raise UsageError(f"a {what} is NAME=VALUE, such as {example}, not {text[position:]!r}")
            yield match[1].strip(), match[2].strip()
            position = match.end()


def _entries(text: str, known: Container[str]) -> Iterator[Entry]:
    """Split `a[1,3],b`. Names may hold commas, brackets and spaces, so the longest known one wins."""
    position = 0
    while position < len(text) or not text:
        ends = [match.start() for match in re.compile(r"[,\[{]|\Z").finditer(text, position)]
        found = [(name, end) for end in ends for name in (text[position:end].strip(), text[position:end])]
        name, end = next(
            ((name, end) for name, end in reversed(found) if name in known and _AFTER_NAME.match(text, end)),
            found[0],
        )
        rest = _AFTER_NAME.match(text, end)
        if not rest or (not name and rest[1] is None) or ("]" in name and name not in known):
            raise UsageError(
                f"{text[position:]!r} is not a name or a name with a shape, such as x[1,3,?,224]"
            )
        yield _entry(name, rest[1], rest[2])
        position = rest.end()


def _entry(name: str, shape: object, type: object = None) -> Entry:
    return Entry(name, None if shape is None else _shape(shape), None if type is None else parse_type(type))


def parse_type(value: Any) -> ElementType:
    """A NumPy type or its name, or OpenVINO's short name."""
    try:
        if isinstance(value, str):
            name = value.strip().lower().replace("fp", "f")
            return _TYPES[re.sub(r"^(bf|f|i|u)(?=[0-9])", lambda short: _FAMILIES[short[0]], name)]
        return value if isinstance(value, ElementType) else ElementType.of(value)
    except (KeyError, TypeError, ValueError, InvalidModelError):
        raise UsageError(f"{value!r:.60} is not an element type, such as float32 or i64") from None


def _shape(value: object) -> Spans:
    if not isinstance(value, str):
        return tuple(map(_span, _list(value)))
    text = value.strip()
    text = text[1:-1].strip() if text.startswith("[") and text.endswith("]") else text
    text = re.sub(r"(?<=[0-9])\s+(\.\.|~)\s+(?=[0-9])", r"\1", text)
    return tuple(map(_span, re.split(r"\s*,\s*|\s+", text))) if text else ()


def _span(value: object) -> Span:
    span = _span_or_none(value)
    if span is None:
        raise UsageError(f"{value!r:.60} is not a dim; write 8, ?, -1, 1..8, 2.. or ..8")
    return span


def _span_or_none(value: object) -> Span | None:
    if isinstance(value, str):
        text = value.strip()
        if match := _RANGE.fullmatch(text):
            value = [int(end) if end else None for end in match.groups()]
        else:
            value = None if text == "?" else int(text) if _INTEGER.fullmatch(text) else text
    if isinstance(value, range) and value.step == 1:
        value = value.start, value.stop - 1
    if value is None or (isinstance(value, numbers.Integral) and value == -1):
        return Span()
    ends = value if isinstance(value, list | tuple) else (value, value)
    if len(ends) != 2 or not all(end is None or _is_size(end) for end in ends):
        return None
    span = Span(int(ends[0] or 0), math.inf if ends[1] is None else int(ends[1]))
    return span if span.low <= span.high else None


def _is_size(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and 0 <= int(value) <= MAX_DIM


def _binding(name: str, value: object) -> Span | Dim:
    try:
        if isinstance(value, str) and _span_or_none(value) is None and not _RANGE.fullmatch(value):
            return parse_formula(value)
        return _span(value)
    except UsageError as error:
        raise UsageError(f"the dim {name!r}: {error}") from None


def _literal(name: str, text: str) -> object:
    """JSON, with Python's spellings of numbers and truth values."""

    def spell(word: re.Match[str]) -> str:
        if word[0].startswith('"'):
            return word[0]
        if re.fullmatch(r"[-+]?[0-9]+", word[0]):
            return str(int(word[0]))
        return word[0].lower() if word[0].lower() in ("true", "false") else json.dumps(float(word[0]))

    try:
        return json.loads(_WORD.sub(spell, text))
    except (ValueError, RecursionError):
        raise UsageError(
            f'{name!r} cannot be frozen to {text!r:.60}; write 16000, 0.5, true, [1,2] or "text"'
        ) from None


def _array(name: str, value: Any) -> Array:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, OverflowError):
        array = np.array(None)
    if array.dtype.kind == "O" and not all(isinstance(item, str) for item in array.flat):
        raise UsageError(f"{name!r} cannot be frozen to {value!r:.60}, which is not a tensor")
    return array
