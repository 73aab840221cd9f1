"""Runs IR files under any release of OpenVINO. It needs only that and NumPy.

It prints its release and kind of processor. Then each line of its input is a folder, a device and a
precision, in JSON. It runs m.xml on inputs.npz, writes outputs.npz, and prints the error, if any, in JSON.
"""

import json
import os
import platform
import sys

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import numpy as np
import openvino

if not hasattr(openvino, "Core"):  # Before 2023.1.
    import openvino.runtime as openvino

CORE, RELEASE = openvino.Core(), openvino.get_version()[:6]


def tensor_of(array, port):
    if array.dtype.kind == "U":
        return openvino.Tensor(array)
    tensor = openvino.Tensor(port.get_element_type(), openvino.Shape(list(array.shape)))
    if array.size:
        tensor.data[...] = array
    return tensor


def array_of(tensor):
    is_text = tensor.element_type.get_type_name() == "string"
    return np.reshape(tensor.str_data, list(tensor.shape)) if is_text else tensor.data


def run(folder, device, precision):
    config = {"INFERENCE_PRECISION_HINT": precision}
    if device == "CPU" and RELEASE >= "2024":
        config["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = "0"
    model = CORE.compile_model(CORE.read_model(f"{folder}/m.xml"), device, config)
    request = model.create_infer_request()
    for k, array in enumerate(np.load(f"{folder}/inputs.npz").values()):
        request.set_input_tensor(k, tensor_of(array, model.inputs[k]))
    request.infer()
    np.savez(f"{folder}/outputs.npz", *map(array_of, request.output_tensors))


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Drivers print too.
    print(json.dumps([RELEASE, platform.machine()]), file=answers)
    for line in sys.stdin:
        try:
            run(*json.loads(line))
            print("null", file=answers)
        except Exception as error:
            print(json.dumps(repr(error)), file=answers)
