"""Writes a lowered graph as an .onnx file."""
