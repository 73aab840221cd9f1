"""Inputs that a model returns as they are, as decoders do with masks and with the encoder's cache."""

import numpy as np
import pytest

from support import TOOLKIT, core, noise, openvino, parse


@pytest.mark.parametrize("shape", ["n, 3", "n, m"])
@pytest.mark.parametrize(
    ("type", "dtype", "body"),
    [
        ("float", np.float32, "y = Identity (x)"),
        ("float", np.float32, "half = Cast <to = 10> (x)  y = Cast <to = 1> (half)"),
        ("int64", np.int64, "y = Identity (x)"),
        ("bool", bool, "y = Identity (x)"),
    ],
)
def test_one_request_serves_inputs_of_many_sizes(tmp_path, shape, type, dtype, body):
    TOOLKIT.convert(
        parse(f"g ({type}[{shape}] x) => (y, size) {{ {body}  size = Size (x) }}"), tmp_path / "m.xml"
    )
    request = (
        core()
        .compile_model(tmp_path / "m.xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        .create_infer_request()
    )
    for rows in 9, 2, 20, 0, 4:
        x = np.round(noise(rows, 3) * 3).astype(dtype)
        request.set_input_tensor(0, openvino.Tensor(x))
        request.infer()
        np.testing.assert_array_equal(request.get_tensor("y").data, x, strict=True)
