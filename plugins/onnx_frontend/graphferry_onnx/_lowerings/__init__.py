"""Decides which nodes an ONNX file can hold as they are."""
