"""Write a small image classifier with random weights: python make_model.py model.onnx"""

import sys
from pathlib import Path

import numpy as np
import onnx

MODEL = """
<ir_version: 10, opset_import: ["": 21]>
classifier (float[batch, 3, 32, 32] image) => (float[batch, 10] probabilities) {
    features = Conv<pads=[1, 1, 1, 1]>(image, filters, bias)
    active = Relu(features)
    pooled = GlobalAveragePool(active)
    flat = Flatten(pooled)
    logits = Gemm<transB=1>(flat, classes)
    probabilities = Softmax(logits)
}
"""


def main(path: Path) -> None:
    model, random = onnx.parser.parse_model(MODEL), np.random.default_rng(0)
    for name, shape in {"filters": (64, 3, 3, 3), "bias": (64,), "classes": (10, 64)}.items():
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(random.standard_normal(shape, np.float32), name)
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
