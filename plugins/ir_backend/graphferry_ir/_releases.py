"""The releases of OpenVINO that files are written for, and what each of them reads."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from graphferry.errors import Refusal, UnsupportedModelError, UsageError
from graphferry.graph import ElementType, Graph, Node, RuntimeAttribute, source_names
from graphferry_ir._vocabulary import VERSIONS

# The releases that were tested, each with the newest opset that it reads. They sort as text.
_OPSETS = {"2022.3": 10, "2023.3": 13, "2024.6": 15, "2025.4": 15, "2026.5": 16}
OLDEST, NEWEST = min(_OPSETS), max(_OPSETS)
_FIRST_WITH_OPSET = {
    f"opset{number}": min(release for release, last in _OPSETS.items() if last >= number)
    for number in range(1, _OPSETS[NEWEST] + 1)
}
_T = ElementType
_FIRST_WITH_TYPE: dict[ElementType | None, str] = {
    **dict.fromkeys([_T.STRING, _T.INT4, _T.UINT4], "2023.3"),  # 2022.3 swaps the halves of a byte.
    **dict.fromkeys([_T.FLOAT8E4M3FN, _T.FLOAT8E5M2, _T.FLOAT8E8M0, _T.FLOAT4E2M1], "2024.6"),
    _T.UINT2: "2026.5",
}
_FAULT = "fixed_in"
_FAULTS_SINCE = "2024.6"  # The work-arounds for earlier ones would slow every file down.


def release_of(options: Mapping[str, Any]) -> str:
    """The tested release to write for: the newest that is not after the one that the options name."""
    return _tested(options.get("openvino", ""))


def faults_since(options: Mapping[str, Any]) -> str:
    """The oldest release whose faults are worked round."""
    return _tested(options.get("openvino") or _FAULTS_SINCE)


@functools.lru_cache(maxsize=16)
def _tested(text: str) -> str:
    if not text:
        return NEWEST
    found = re.fullmatch(r"\s*v?(20\d\d)(?:\.(\d)(?:[.-]\S+)?)?(?:\s*lts)?\s*", text, re.IGNORECASE)
    if not found or (asked := f"{found[1]}.{found[2] or 0}") < OLDEST:
        raise UsageError(
            f"the option openvino takes a release such as 2024.6, from {OLDEST} on, not {text!r}"
        )
    return max(release for release in _OPSETS if release <= asked)


def first_with_op(op_type: str, version: str | None = None) -> str:
    """The oldest release that reads an op, by default in the version that the lowerings use."""
    return _FIRST_WITH_OPSET[version or VERSIONS.get(op_type, "opset1")]


def first_with_type(type: ElementType | None) -> str:
    """The oldest release that has an element type."""
    return _FIRST_WITH_TYPE.get(type, OLDEST)


class _Fault(RuntimeAttribute):
    """Says that a node is in a form which releases before `fixed_in` get wrong."""

    def __init__(self, fixed_in: str, name: str) -> None:
        self.need = fixed_in, f"the fault {name}"

    def merge(self, sources: Any) -> "_Fault":
        faults: list[_Fault] = [source.rt_info[_FAULT] for source in sources if _FAULT in source.rt_info]
        return max(faults, key=lambda fault: fault.need)


def mark_fault(node: Node, fixed_in: str, name: str) -> None:
    """Record that a node, and whatever is made from it, lacks the work-around of an older release."""
    fault, earlier = _Fault(fixed_in, name), node.rt_info.get(_FAULT)
    if not isinstance(earlier, _Fault) or earlier.need < fault.need:
        node.rt_info[_FAULT] = fault


def _needs(graph: Graph) -> Iterator[tuple[str, str, Node | str]]:
    """Each need for more than the oldest release: the release, the cause, and the node or input's name."""
    for value in graph.inputs:
        if value.fact.type in _FIRST_WITH_TYPE:
            yield first_with_type(value.type), f"the {value.type} type", value.name
    for value in (*graph.inputs, *graph.outputs):
        if 0 in (value.fact.shape or ()):
            yield "2023.3", "an input or output with a dim of 0", value.node or value.name
    for node in graph.walk():
        if (release := first_with_op(node.op_type, node.attributes.get("version"))) > OLDEST:
            yield release, f"its {node.op_type} layers", node
        for value in node.outputs:
            if value.fact.type in _FIRST_WITH_TYPE:
                yield first_with_type(value.type), f"the {value.type} type", node
        if isinstance(fault := node.rt_info.get(_FAULT), _Fault):
            yield *fault.need, node


def oldest_release(graph: Graph, options: Mapping[str, Any]) -> str:
    """The report's line on the release that a lowered graph needs. Refuses what the chosen one lacks."""
    chosen, needs = release_of(options), list(_needs(graph))
    refusals = [
        Refusal(*_origin(place), f"it needs OpenVINO {release}, not {chosen}, for {cause}")
        for release, cause, place in needs
        if release > chosen
    ]
    if refusals:
        raise UnsupportedModelError("ir", dict.fromkeys(refusals))
    if not needs:
        return f"Needs OpenVINO {OLDEST} or later"
    release, cause, _ = max(needs, key=lambda need: need[0])
    return f"Needs OpenVINO {release} or later, because of {cause} (see --openvino)"


def _origin(place: Node | str) -> tuple[str, str]:
    if isinstance(place, str):
        return place, "input"
    return next(iter(source_names(place)), place.name), place.op_type
