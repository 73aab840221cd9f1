"""Fits the preprocessing options to a model's inputs. What is unclear is refused, never guessed."""

from collections import defaultdict
from typing import Any

from graphferry.errors import InvalidModelError, UsageError
from graphferry.graph import Graph, Value
from graphferry.passes._preprocessing import syntax
from graphferry.passes._preprocessing.steps import Steps
from graphferry.passes._shaping.arguments import Shaping
from graphferry.passes._shaping.names import listing, no_input
from graphferry.passes._shaping.syntax import parse_type

_EVERY_IMAGE = "*"
_USUAL_LAYOUTS = {3: ("CHW", "HWC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}
_CHANNEL_COUNTS = (1, 3, 4)


def plan_steps(graph: Graph, shaping: Shaping) -> dict[str, Steps]:
    """The steps for each input that an option names. The graph's facts must be inferred."""
    inputs = {value.name: value for value in graph.inputs}
    asked: dict[str, dict[str, Any]] = defaultdict(dict)
    for key in "input_type", "layout", "mean", "scale", "reverse_channels", "resize":
        flag, option = f"--{key.replace('_', '-')}", shaping.get(key)
        if key in ("reverse_channels", "resize"):
            entries = [(name, True) for name in syntax.chosen_inputs(option, list(inputs))]
        else:
            entries = list(syntax.by_input(option, list(inputs)))
        for given, value in entries:
            for name in _meant(graph, given, flag):
                if key in asked[name]:
                    raise UsageError(f"{flag} is given twice for {name!r}")
                asked[name][key] = value
    return {name: _steps(inputs[name], **options) for name, options in asked.items()}


def _meant(graph: Graph, name: str, flag: str) -> list[str]:
    names = [value.name for value in graph.inputs]
    if name in names:
        return [name]
    if name not in ("", _EVERY_IMAGE):
        raise no_input(graph, name)
    if len(names) == 1:
        return names
    images = [value for value in graph.inputs if len(value.fact.shape or ()) == 4]
    if name == _EVERY_IMAGE and (coloured := [x.name for x in images if 3 in (x.shape[1], x.shape[3])]):
        return coloured
    if len(images) == 1:
        return [images[0].name]
    example = "NAME" if flag in ("--resize", "--reverse-channels") else "NAME=VALUE"
    raise InvalidModelError(f"say which of the inputs {listing(names)} is meant, as in {flag} {example}")


def _steps(
    x: Value,
    input_type: Any = None,
    layout: Any = None,
    mean: Any = None,
    scale: Any = None,
    reverse_channels: bool = False,
    resize: bool = False,
) -> Steps:
    means = () if mean is None else syntax.numbers("--mean", mean)
    scales = () if scale is None else syntax.numbers("--scale", scale)
    own, fed = ("", "") if layout is None else syntax.layouts(layout)
    fed_type = x.type if input_type is None else parse_type(input_type)
    if x.fact.kind != "tensor" or not all(t.is_float or t.is_integer for t in (x.type, fed_type)):
        raise InvalidModelError(
            f"only numbers can be preprocessed, but {x.name!r} is {x.fact}, fed as {fed_type}"
        )
    if (means or scales or resize) and not x.type.is_float:
        raise InvalidModelError(f"--mean, --scale and --resize give floats, but {x.name!r} is {x.type}")
    count = max(len(means), len(scales))
    if fed or resize or reverse_channels or count > 1:
        if x.fact.shape is None or (fed and len(fed) != x.rank):
            wanted = f"the layout {fed} does not fit it" if x.fact.shape else "give it a shape with --input"
            raise InvalidModelError(f"the input {x.name!r} is {x.fact}; {wanted}")
        own = own or _own_layout(x, fed, count)
    if reverse_channels or count > 1:
        _check_channels(x, own, {"--mean": len(means), "--scale": len(scales)}, reverse_channels)
    size = _fixed_size(x, own) if resize else None
    return Steps(fed_type, fed or own, own, size, reverse_channels, means, scales, x.type)


def _own_layout(x: Value, fed: str, count: int) -> str:
    """Tell the model's layout from the convolution that reads the input, or else from its dims."""
    usual = _USUAL_LAYOUTS.get(x.rank, ())
    if fed and not (usual and set(fed) == set(usual[0])):
        usual = ("NCW", "NWC") if set(fed) == set("NCW") else ()
    convolved = [layout for layout in usual if "N" in layout and layout.index("C") in _convolved_axes(x)]
    sized = [layout for layout in usual if x.shape[layout.index("C")] in (*_CHANNEL_COUNTS, count or 1)]
    for found in convolved, sized:
        if len(found) == 1:
            return found[0]
    example = f"{usual[0] if usual else fed or 'NC'}->{fed or (usual[0] if usual else 'NC')}"
    raise InvalidModelError(
        f"it is unclear which axis of {x.name!r} {x.fact} holds the channels; "
        f"give the model's layout and then the data's, as in --layout '{example}'"
    )


def _convolved_axes(x: Value) -> set[int]:
    """The axes that a convolution takes for channels, directly or behind a Transpose."""
    axes = set()
    for node in x.consumers:
        if node.op == "Conv" and node.inputs[0] is x:
            axes.add(1)
        elif node.op == "Transpose" and any(reader.op == "Conv" for reader in node.outputs[0].consumers):
            axes.add((node.attributes.get("perm") or range(x.rank)[::-1])[1])
    return axes


def _check_channels(x: Value, layout: str, counts: dict[str, int], reverse: bool) -> None:
    if "C" not in layout:
        raise InvalidModelError(f"the layout {layout} of {x.name!r} has no channels")
    channels = x.shape[layout.index("C")]
    if not isinstance(channels, int):
        raise InvalidModelError(
            f"the number of channels of {x.name!r} {x.fact} is not fixed; set it with --input"
        )
    for flag, count in counts.items():
        if count not in (0, 1, channels):
            raise InvalidModelError(f"{flag} has {count} values, but {x.name!r} has {channels} channels")
    if reverse and channels != 3:
        raise InvalidModelError(f"only 3 channels can be reversed, but {x.name!r} has {channels}")


def _fixed_size(x: Value, layout: str) -> tuple[int, int]:
    match [x.shape[layout.index(letter)] for letter in "HW" if letter in layout]:
        case [int(height), int(width)]:
            return height, width
    raise InvalidModelError(
        f"--resize needs a height and a width to resize to, but {x.name!r} is {x.fact}; fix them with --input"
    )
