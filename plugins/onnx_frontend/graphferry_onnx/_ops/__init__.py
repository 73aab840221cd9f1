"""Rules for the ops that ONNX files hold beyond the pinned standard set. Each module has `rules`."""
