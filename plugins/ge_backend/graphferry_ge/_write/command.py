"""The atc command that fits a written file."""

import math
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from graphferry.graph import ElementType, Expr, Shape, bounds
from graphferry_ge._chips import FAMILIES, VARIANTS
from graphferry_ge.opdesc import ComputeGraph

_HALF_ONLY = ("Conv", "MatMul", "BatchMatMul", "Common", "MaxPool", "AvgPool")
"""The ops that a 310P or 310B computes in float16 only."""
_BATCHES, _SIDES, _LENGTHS = (1, 2, 4, 8), (320, 640), (64, 128)
_INPUTS_LISTED = 8  # The file holds fixed shapes itself, so a long list of them is left out.


def atc_notes(path: Path, graph: ComputeGraph, shapes: Sequence[Shape | None], chip: str) -> list[str]:
    """The command, then a line for each thing in it that the user may need to change."""
    family = FAMILIES.get(chip, "")
    soc = VARIANTS[chip][0] if chip in VARIANTS else chip or "CHIP"
    inputs = dict(zip((op.name for op in graph if op.type == "Data"), shapes, strict=True))
    shaping, on_shapes = _shape_flags(inputs, family)
    precision, on_precision = _precision(graph, family)
    flags = {"framework": "1", "model": str(path), "output": str(path.with_suffix("")), "soc_version": soc}
    flags |= shaping | {"precision_mode_v2": precision}
    on_chip = "" if soc == chip else f"{soc} stands for your chip: `npu-smi info` shows its full name."
    command = " ".join(["atc", *(f"--{name}={_quoted(value)}" for name, value in flags.items())])
    return [command, *(f"  {line}" for line in (on_chip, on_shapes, on_precision) if line)]


def _quoted(text: str) -> str:
    """One word for a shell. What a terminal cannot show is spelled in bytes."""
    if text.isprintable():
        return shlex.quote(text)
    spelled = (chr(b) if 32 <= b < 127 and b not in b"'\\!" else f"\\{b:03o}" for b in os.fsencode(text))
    return f"$'{''.join(spelled)}'"


def _precision(graph: ComputeGraph, chip: str) -> tuple[str, str]:
    ops = [op for inner in graph.graphs() for op in inner if op.type != "Const"]
    if any(op.type == "AscendQuant" for op in ops):
        return "fp16", "An int8 model takes neither gears nor the precision origin."
    floats = {op.type for op in ops if op.outputs and op.outputs[0].desc.type is ElementType.FLOAT}
    if chip != "910B" and any(op_type.startswith(_HALF_ONLY) for op_type in floats):
        others = "" if chip else " On a 910B, origin keeps float32."
        return "fp16", f"Float32 ops will run in float16, since a 310 has no float32 products.{others}"
    return "origin", "The precision origin keeps float32; fp16 is faster." if floats else ""


def _shape_flags(inputs: dict[str, Shape | None], chip: str) -> tuple[dict[str, str], str]:
    shapes = {name: shape for name, shape in inputs.items() if shape is not None}
    if len(shapes) < len(inputs):
        return {}, "An input has no known rank, which ATC needs: convert with --input NAME[SHAPE]."
    free = [(axis, dim, shape) for shape in shapes.values() for axis, dim in _free_axes(shape)]
    if any(";" in name or name != name.strip() or "\0" in name for name in shapes):
        return {}, "ATC cannot be told these input names, so fix the free dims with --dim." if free else ""
    listed = ";".join(
        f"{name}:{','.join(str(dim) if isinstance(dim, int) else '-1' for dim in shape)}"
        for name, shape in shapes.items()
    )
    if not free:
        return {"input_shape": listed} if 0 < len(shapes) <= _INPUTS_LISTED else {}, ""
    gears = _gears(free)
    if all(len(sizes) == 1 for sizes in gears):
        return {}, "Its free dims allow only one size that is not empty: fix them with --dim."
    ends = ";".join(",".join(str(sizes[end]) for sizes in gears) for end in (0, -1))
    if len({dim.name or dim for _, dim, _ in free}) == 1 and not any(axis for axis, _, _ in free):
        flags = {"dynamic_batch_size": ",".join(map(str, gears[0]))}
    elif [axis for axis, _, shape in free if _is_side(axis, shape)] == [2, 3] and len(free) == 2:
        flags = {"dynamic_image_size": ends}
    else:
        flags = {"input_format": "ND", "dynamic_dims": ends}
    advice = "The gears are examples: list the sizes that you will run, or fix them with --dim."
    lengths = [dim for axis, dim, shape in free if axis and not _is_side(axis, shape)]
    if len({term for dim in lengths for term in _terms(dim) if not term.isdecimal()}) > 2:
        advice += " If one dim follows from others, say so, as in --dim total=past+sequence."
    return {"input_shape": listed, **flags}, advice + " The 310B has no free dims." * (chip == "310B")


def _free_axes(shape: Shape) -> list[tuple[int, Expr]]:
    return [(axis, dim) for axis, dim in enumerate(shape) if isinstance(dim, Expr)]


def _is_side(axis: int, shape: Shape) -> bool:
    """Whether a free axis looks like the height or the width of an image, in NCHW or NHWC."""
    sides = (1, 2) if shape[-1] in (1, 3, 4) else (2, 3) if shape[1:2] in ((1,), (3,), (4,)) else ()
    return len(shape) == 4 and axis in sides and all(isinstance(shape[k], Expr) for k in sides)


def _gears(free: Sequence[tuple[int, Expr, Shape]]) -> list[list[int]]:
    """Sizes for each free axis. Axes of one name get the same, and one named a + b gets their sum."""
    own: dict[object, list[int]] = {}
    for axis, dim, shape in free:
        usual = _BATCHES if axis == 0 else _SIDES if _is_side(axis, shape) else _LENGTHS
        own.setdefault(dim.name or dim, _within_bounds(usual, dim))

    def sizes_of(dim: Expr) -> list[int]:
        terms = [[int(term)] if term.isdecimal() else own.get(term, []) for term in _terms(dim)]
        if len(terms) < 2 or not all(terms):
            return own[dim.name or dim]
        return sorted({sum(sizes[end] for sizes in terms) for end in (0, -1)})

    return [sizes_of(dim) for _, dim, _ in free]


def _terms(dim: Expr) -> list[str]:
    return [term.strip() for term in dim.name.split("+")] if dim.name else []


def _within_bounds(usual: Sequence[int], dim: Expr) -> list[int]:
    low, high = bounds(dim)
    low = max(int(low), 1)
    if high == math.inf:
        return [*usual] if low <= usual[0] else [low, 2 * low]
    return sorted({low, int(high), *(size for size in usual if low < size < high)})
