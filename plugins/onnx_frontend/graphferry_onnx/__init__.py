"""The ONNX frontend. A program that has a graph of its own hands it over as a GraphIterator."""

from graphferry_onnx._decoders import (
    AttributeReference,
    ExternalLocation,
    Function,
    GraphIterator,
    OperationDecoder,
    TensorDecoder,
    TensorMetaInfo,
)

__all__ = [
    "AttributeReference",
    "ExternalLocation",
    "Function",
    "GraphIterator",
    "OperationDecoder",
    "TensorDecoder",
    "TensorMetaInfo",
]
