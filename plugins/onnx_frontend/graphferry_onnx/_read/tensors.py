"""From a TensorMetaInfo to a Tensor or a Fact."""

import math
from pathlib import Path

import numpy as np

from graphferry.errors import InvalidModelError
from graphferry.graph import Dim, ElementType, Expr, Fact, FileRange, Tensor
from graphferry.sidefiles import SideFiles
from graphferry_onnx._decoders import ExternalLocation, TensorMetaInfo
from graphferry_onnx._read.faults import malformed

_PLACEHOLDERS = frozenset({"?", "None", "-1", "*"})  # Names that mean "any size", each time anew.


def fact_of(info: TensorMetaInfo) -> Fact:
    """What a description declares."""
    return Fact(info.type, None if info.shape is None else tuple(map(_dim, info.shape)), kind=info.kind)


def _dim(dim: int | str | None) -> Dim:
    if isinstance(dim, str) and dim and dim not in _PLACEHOLDERS:
        return Expr.symbol(dim)
    return Expr.unknown() if dim is None or isinstance(dim, str) or dim < 0 else int(dim)


class Weights:
    """Makes the tensors of one model, and remembers the side files that they lie in."""

    def __init__(self, origin: Path | None) -> None:
        self._side_files = SideFiles(origin) if origin else None

    @property
    def paths(self) -> list[Path]:
        return self._side_files.paths if self._side_files else []

    def tensor(self, info: TensorMetaInfo) -> Tensor:
        try:
            return self._tensor(info)
        except (InvalidModelError, ValueError) as error:
            fault = (
                InvalidModelError if info.external else malformed
            )  # Side files have remedies of their own.
            raise fault(f"the tensor {info.name!r}: {error}") from error

    def _tensor(self, info: TensorMetaInfo) -> Tensor:
        if isinstance(info.any_data, Tensor):
            return info.any_data
        shape = [dim for dim in info.shape or () if isinstance(dim, int)]
        if info.type is None or info.shape is None or len(shape) != len(info.shape):
            raise InvalidModelError("a constant needs a type and a fixed shape")
        if info.external:
            return Tensor(info.type, shape, self._locate(info.external, info.type.nbytes(math.prod(shape))))
        if isinstance(info.data, FileRange):
            return Tensor(info.type, shape, info.data)
        if info.data is not None:
            return Tensor.from_bytes(info.type, shape, info.data)
        elements = np.asarray(info.any_data, info.type.dtype)
        if elements.size != math.prod(shape) or min(shape, default=0) < 0:
            raise InvalidModelError(f"it has {elements.size} elements, which do not fit the shape {shape}")
        if info.type is ElementType.STRING:
            texts = [
                e.decode("utf-8", "surrogateescape") if isinstance(e, bytes) else str(e)
                for e in elements.flat
            ]
            elements = np.array(texts, object)
        return Tensor(info.type, shape, elements.reshape(shape))

    def _locate(self, location: ExternalLocation, needed: int) -> FileRange:
        if self._side_files is None:
            raise InvalidModelError(
                f"its data is in the side file {location.path!r}, so the model must be given as a path, "
                "or its folder as the option external_data_dir"
            )
        return self._side_files.locate(location.path, location.offset, location.length or needed)
