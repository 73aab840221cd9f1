"""What the report says of a chip: which products stay in floats, and which ops fall to its AI CPU."""

from collections import Counter
from pathlib import Path

from graphferry.graph import ElementType, Graph, source_names
from graphferry_ge._chips import VARIANTS
from graphferry_ge._format import STAYS_FLOAT
from graphferry_ge.opdesc import ComputeGraph, OpDesc, Prototype
from graphferry_ge.opdesc._prototypes import TYPE_NAMES


def chip_notes(source: Graph, main: ComputeGraph, chip: str) -> list[str]:
    """The lines for a lowered graph and the OpDescs that were made of it."""
    products: dict[object, set[str]] = {}
    for node in source.walk():
        if node.op_type.startswith(("Conv", "MatMul", "BatchMatMul")) and STAYS_FLOAT in node.rt_info:
            products.setdefault(node.rt_info[STAYS_FLOAT], set()).update(
                source_names(node)[-1:] or [node.name]
            )
    floats = [
        f"Quantized products that stay in floats: {len(names)}, as {why}" for why, names in products.items()
    ]
    return [*floats, _slow_ops(main, chip)]


def _slow_ops(main: ComputeGraph, chip: str) -> str:
    """A line for the report, with each op type and element type that has no kernel on the AI Core."""
    kernels, slow = _kernels(chip), Counter[str]()
    ops = [op for graph in main.graphs() for op in graph]
    folded = {op for op in ops if op.type == "Const"}  # ATC works out what depends on these alone.
    for op in ops:
        sources = [port.source.op for port in op.inputs if port.source]
        is_source = op.type in ("Data", "NetOutput") or op.type.startswith("Random")
        if not is_source and folded.issuperset(sources):
            folded.add(op)
        elif op.type in kernels and (type := _data_type(op)) not in kernels[op.type]:
            slow[f"{op.type} ({type})"] += 1
    if not slow:
        return f"By Huawei's kernel tables, no op falls to the {chip}'s AI CPU."
    listed = ", ".join(f"{count} {kind}" for kind, count in slow.most_common())
    return f"These ops have no kernel on the {chip}'s AI Core, and will fall to its slow AI CPU: {listed}"


def _kernels(chip: str) -> dict[str, set[ElementType]]:
    """The element types that each listed op has on the AI Core."""
    found: dict[str, set[ElementType]] = {}
    column = 1 + list(VARIANTS).index(chip)
    for line in (Path(__file__).parents[1] / "kernels.txt").read_text("ascii").splitlines():
        if line[:1].isalpha() and (names := (cells := line.split("|"))[column].split()) != ["*"]:
            types = {TYPE_NAMES[name] for name in names}
            found |= dict.fromkeys(cells[0].split(), types)
    return found


def _data_type(op: OpDesc) -> ElementType | None:
    """The type of its main operand."""
    specs = prototype.inputs if (prototype := Prototype.find(op.type)) else ()
    position = next((k for k, spec in enumerate(specs) if spec.shared), None)
    return (op.outputs[0] if position is None and op.type != "Cast" else op.inputs[position or 0]).desc.type
