"""Finds what is sound in a graph, but is known to trouble ATC or the chip."""

from collections import Counter
from collections.abc import Iterator

from graphferry_ge.opdesc import ComputeGraph, OpDesc, get_weights

_MAX_RANK, _MAX_WIDTH = 8, 4096
MAX_WINDOW, MAX_STRIDE = 255, 63
_FIX = "fix the model's dims (--dim NAME=SIZE), or compile it with gears"


def limits_passed(main: ComputeGraph, chip: str) -> list[str]:
    """One warning for each kind of trouble, which names the first op that has it."""
    first: dict[str, OpDesc] = {}
    counts = Counter[str]()
    is_fixed = not any(is_free(op) for op in main if op.type == "Data")
    for op in (op for graph in main.graphs() for op in graph if op.type != "Const"):
        for trouble in _troubles(op, needs_fixed=is_fixed and chip == "310B"):
            first.setdefault(trouble, op)
            counts[trouble] += 1
    return [
        f"{op} {trouble}" + (f" (and so for {counts[trouble] - 1} more)" if counts[trouble] > 1 else "")
        for trouble, op in first.items()
    ]


def is_free(op: OpDesc) -> bool:
    """Whether the shape of any of its results is known only at run time."""
    return any(port.desc.shape is None or -1 in port.desc.shape for port in op.outputs)


def _troubles(op: OpDesc, *, needs_fixed: bool) -> Iterator[str]:
    for port in op.outputs:
        if 0 in (shape := port.desc.shape or ()):
            yield "gives an empty tensor, which ATC may refuse"
        elif len(shape) > _MAX_RANK:
            yield f"gives a tensor of more than {_MAX_RANK} axes, which ATC may refuse"
    if needs_fixed and is_free(op):
        yield "gives a shape that depends on the data, which the 310B cannot run; cut the model before it"
    if op.type in ("Conv2D", "Conv2DTranspose"):
        yield from _convolution_troubles(op)
    if op.type.endswith("DTranspose") and not any(size.numpy().any() for size in get_weights(op)[:1]):
        yield f"has free dims, from which ATC may work out a size of 0; {_FIX}"


def _convolution_troubles(op: OpDesc) -> Iterator[str]:
    def greatest(name: str) -> int:
        values = op.attributes[name]
        return max(v for v in values if isinstance(v, int)) if isinstance(values, tuple) else 0

    image, window = (op.input(name).desc.shape or (-1,) * 4 for name in ("x", "filter"))
    if max(*window[2:], greatest("pads"), greatest("dilations")) > MAX_WINDOW or (
        greatest("strides") > MAX_STRIDE
    ):
        yield (
            f"has a window, pad or dilation over {MAX_WINDOW} or a stride over {MAX_STRIDE}, "
            "for which Huawei does not promise right results"
        )
    if image[-1] > _MAX_WIDTH:
        yield f"reads an image more than {_MAX_WIDTH} wide, which ATC may refuse"
    if op.type == "Conv2D" and image[2:3] == (1,) and -1 in image:
        yield f"is a 1-D convolution with free dims, whose shapes ATC may fail to infer; {_FIX}"
