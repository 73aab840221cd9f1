"""Runs an IR file under any release of OpenVINO. It needs only that and NumPy.

target_runner.py                             prints the release and the kind of processor
target_runner.py FOLDER DEVICE PRECISION     runs m.xml on inputs.npz, and writes outputs.npz
"""

import os
import platform
import sys
from pathlib import Path

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import numpy as np
import openvino

if not hasattr(openvino, "Core"):  # Before 2023.1.
    import openvino.runtime as openvino


def run(folder, device, precision):
    model = openvino.Core().compile_model(f"{folder}/m.xml", device, {"INFERENCE_PRECISION_HINT": precision})
    request = model.create_infer_request()
    request.infer(dict(np.load(Path(folder, "inputs.npz"))))
    np.savez(Path(folder, "outputs.npz"), *(tensor.data for tensor in request.output_tensors))


if __name__ == "__main__":
    run(*sys.argv[1:]) if sys.argv[1:] else print(openvino.get_version()[:6], platform.machine())
