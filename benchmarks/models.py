"""Write one of the benchmark's models: python models.py NAME FOLDER [SCALE]"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper


class Network:
    """A chain of nodes from the input `x`. Weights go to a side file as they are made, unless embedded."""

    def __init__(self, folder: Path, embedded: bool) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self._side_file = None if embedded else folder / "model.data"
        self._random = np.random.default_rng(7)

    def weight(self, *shape: int) -> str:
        values = self._random.random(shape, np.float32)
        values -= 0.5
        tensor = onnx.TensorProto(name=f"w{len(self.weights)}", data_type=onnx.TensorProto.FLOAT, dims=shape)
        if self._side_file:
            with self._side_file.open("ab") as file:
                tensor.data_location = onnx.TensorProto.EXTERNAL
                tensor.external_data.add(key="location", value=self._side_file.name)
                tensor.external_data.add(key="offset", value=str(file.tell()))
                tensor.external_data.add(key="length", value=str(file.write(values.data)))
        else:
            tensor.raw_data = values.tobytes()
        self.weights.append(tensor)
        return tensor.name

    def apply(self, op: str, *inputs: str) -> str:
        self.nodes.append(helper.make_node(op, inputs, [output := f"t{len(self.nodes)}"], name=output))
        return output

    def residual_stack(self, layers: float, width: int, transposed: bool = False) -> onnx.ValueInfoProto:
        x = "x"
        for _ in range(max(1, round(layers))):
            matrix = self.weight(width, width)
            if transposed:
                matrix = self.apply("Mul", self.apply("Transpose", matrix), self.weight(width))
            dense = self.apply("Add", self.apply("MatMul", x, matrix), self.weight(width))
            x = self.apply("Add", x, self.apply("Tanh", dense))
        return helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", width])

    def lookup(self, rows: float, width: int) -> onnx.ValueInfoProto:
        self.apply("Gather", self.weight(round(rows), width), "x")
        return helper.make_tensor_value_info("x", onnx.TensorProto.INT64, ["batch"])


# For each model: whether its weights are embedded, and how to build it at a scale.
MODELS: dict[str, tuple[bool, Callable[[Network, float], onnx.ValueInfoProto]]] = {
    "embedded": (True, lambda net, scale: net.residual_stack(64 * scale, 2048)),
    "external": (False, lambda net, scale: net.residual_stack(64 * scale, 4096)),
    "transposed": (False, lambda net, scale: net.residual_stack(32 * scale, 4096, transposed=True)),
    "table": (False, lambda net, scale: net.lookup(128_256 * scale, 4096)),
    "deep": (True, lambda net, scale: net.residual_stack(12_500 * scale, 8)),
}


def main(name: str, folder: str, scale: str = "1") -> None:
    embedded, build = MODELS[name]
    network = Network(Path(folder), embedded)
    x = build(network, float(scale))
    y = helper.make_tensor_value_info(network.nodes[-1].output[0], onnx.TensorProto.FLOAT, None)
    graph = helper.make_graph(network.nodes, name, [x], [y], network.weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, Path(folder, "model.onnx"))


if __name__ == "__main__":
    main(*sys.argv[1:])
