"""Rewrites the tables at the ends of operators.md and workarounds.md from the bundled plugins."""

import inspect
from collections import defaultdict
from pathlib import Path
from typing import NoReturn

import onnx

import graphferry
from graphferry.opset import OpSet, standard_ops
from graphferry.passes._control_flow.sequences import SEQUENCE_OPS
from graphferry_ir._workarounds._workaround import workarounds

MARKER = "<!-- The rest is written by docs/update_operators.py. -->\n"
BACKENDS = ("ir", "ge")
WAYS = ("lowered", "decomposed", "function body", "resolved", "refused")


def way_of(op: str, ops: OpSet) -> str:
    """How a backend first tries to write an op. A rule that only gives a reason to refuse does not count."""
    if op in SEQUENCE_OPS or op in ("Constant", "Identity"):
        return "resolved"
    for way, rules in (("lowered", ops.own("lowering", op)), ("decomposed", ops.own("decomposition", op))):
        if any(
            inspect.signature(rule.function).return_annotation not in (NoReturn, "NoReturn") for rule in rules
        ):
            return way
    if op in standard_ops():
        domain, _, op_type = op.rpartition(".")
        schema = onnx.defs.get_schema(op_type, domain=domain)
        if schema.has_function or schema.has_context_dependent_function:
            return "function body"
    return "refused"


def support_tables() -> str:
    registry = graphferry.Toolkit(["onnx", *BACKENDS], installed=False)._registry
    vendors = [op for op in registry.ops().ops("decomposition") if op.startswith("com.")]
    domains: dict[str, dict[tuple[str, ...], list[str]]] = defaultdict(lambda: defaultdict(list))
    for op in sorted({*standard_ops(), *vendors}):
        domain, _, op_type = op.rpartition(".")
        domains[domain or "ai.onnx"][tuple(way_of(op, registry.ops(b)) for b in BACKENDS)].append(op_type)
    lines = []
    for domain, groups in domains.items():
        lines += [
            "",
            f"### {domain}",
            "",
            f"| {' | '.join(BACKENDS)} | ops |",
            "| --- " * (len(BACKENDS) + 1) + "|",
        ]
        for ways in sorted(groups, key=lambda ways: [*map(WAYS.index, ways)]):
            lines.append(f"| {' | '.join(ways)} | {', '.join(groups[ways])} |")
    return "\n".join(lines) + "\n"


def workaround_table() -> str:
    lines = ["", "| name | the fault | seen on |", "| --- | --- | --- |"]
    for name, entry in workarounds().items():
        lines.append(f"| `{name}` | {entry.fault} | {entry.only_on} |")
    return "\n".join(lines) + "\n"


def current_pages() -> dict[Path, str]:
    tables = {"operators.md": support_tables(), "workarounds.md": workaround_table()}
    pages = {Path(__file__).with_name(name): table for name, table in tables.items()}
    return {
        page: page.read_text("utf-8").partition(MARKER)[0] + MARKER + table for page, table in pages.items()
    }


if __name__ == "__main__":
    for page, text in current_pages().items():
        page.write_text(text, "utf-8")
