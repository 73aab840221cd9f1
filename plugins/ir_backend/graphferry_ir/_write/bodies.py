"""The port maps that tie the bodies of If and Loop layers to their ports.

A lowered node keeps the toolkit's layout of operands:

    If(condition, *captures)                  each branch: (*captures) -> (*outputs)
    Loop(count, condition, *carried, *rest)   body: (iteration, *carried, *rest) -> (go on, *carried, *rows)

A Loop's attribute `carried` is the number of carried values. Rows are concatenated along axis 0.
"""

from typing import NamedTuple

from lxml import etree

from graphferry.graph import Graph, Node


class Bodies(NamedTuple):
    maps: list[etree._Element]
    graphs: dict[str, Graph]


def _tie(port_map: etree._Element, side: str, port: int, layer: int, **more: str) -> None:
    etree.SubElement(port_map, side, {"external_port_id": str(port), "internal_layer_id": str(layer), **more})


def _first_result(body: Graph) -> int:
    return len(body.inputs) + len(body)


def _if(node: Node) -> Bodies:
    bodies = Bodies([], {})
    for side in "then", "else":
        body = bodies.graphs[f"{side}_body"] = node.attributes[f"{side}_branch"]
        bodies.maps.append(port_map := etree.Element(f"{side}_port_map"))
        for k in range(len(body.inputs)):
            _tie(port_map, "input", 1 + k, k)
        for k in range(len(body.outputs)):
            _tie(port_map, "output", len(node.inputs) + k, _first_result(body) + k)
    return bodies


def _loop(node: Node) -> Bodies:
    body, carried = node.attributes["body"], node.attributes["carried"]
    port_map, back_edges, first = etree.Element("port_map"), etree.Element("back_edges"), _first_result(body)
    _tie(port_map, "input", -1, 0, purpose="current_iteration")
    for k in range(1, len(body.inputs)):
        _tie(port_map, "input", 1 + k, k)
    _tie(port_map, "output", -1, first, purpose="execution_condition")
    rows = {"axis": "0", "start": "0", "end": "-1", "stride": "1", "part_size": "1"}
    for k in range(len(node.outputs)):
        _tie(port_map, "output", len(node.inputs) + k, first + 1 + k, **({} if k < carried else rows))
    for k in range(1, 1 + carried):
        etree.SubElement(back_edges, "edge", {"from-layer": str(first + k), "to-layer": str(k)})
    return Bodies([port_map, back_edges], {"body": body})


BODIES = {"If": _if, "Loop": _loop}
"""For each op that has bodies, the function that gives those of a node."""
