import os

os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")

collect_ignore = ["genai"]  # `make test-genai` runs those, in an environment of their own.


def pytest_collection_modifyitems(items):
    """ONNX's suite is by far the longest test, so it starts first and the others run beside it."""
    items.sort(key=lambda item: item.path.name != "test_onnx_suite.py")
