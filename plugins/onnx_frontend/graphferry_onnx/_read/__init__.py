"""Reads ONNX files into the toolkit's graph."""
