"""Keeps the keys of the maps that a classifier returns, since its scores leave the model as a tensor."""

from graphferry.graph import Graph


def label_metadata(graph: Graph) -> dict[str, str]:
    """The entry `class_labels`: as JSON, the labels of each output that a ZipMap makes."""
    labels = {}
    for name, value in zip(graph.output_names, graph.outputs, strict=True):
        node = value.node
        while node and node.op == "Identity" and node.inputs and node.inputs[0]:
            node = node.inputs[0].node
        if node and node.op == "ai.onnx.ml.ZipMap":
            labels[name] = node.attributes.get("classlabels_strings") or node.attributes.get(
                "classlabels_int64s"
            )
    if not labels:
        return {}
    import json

    return {"class_labels": json.dumps(labels, default=str)}
