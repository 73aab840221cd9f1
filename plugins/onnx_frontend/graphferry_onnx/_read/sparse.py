"""Sparse tensors. Neither target has sparse storage, so they are made dense."""

import math
from collections.abc import Sequence

import numpy as np

from graphferry.errors import InvalidModelError
from graphferry.graph import Tensor
from graphferry_onnx._decoders import TensorMetaInfo
from graphferry_onnx._read.tensors import Weights

_FREE_BYTES = 256 << 20
_GROWTH = 1000


class Densifier:
    """Makes the sparse tensors of one model dense, within a budget that grows with what they store."""

    def __init__(self) -> None:
        self._budget = _FREE_BYTES

    def dense(self, values: TensorMetaInfo, indices: TensorMetaInfo, shape: Sequence[int]) -> TensorMetaInfo:
        label = f"the sparse tensor {values.name!r}"
        if values.data is None or indices.data is None:
            raise InvalidModelError(f"{label} holds strings or external data, which is not supported")
        elements, places = (Weights(None).tensor(info).numpy() for info in (values, indices))
        self._budget += _GROWTH * elements.nbytes - elements.itemsize * abs(math.prod(shape))
        if self._budget < 0:
            raise InvalidModelError(
                f"{label} has the shape {list(shape)}, which is too large to make dense: a model's sparse "
                f"tensors may take {_FREE_BYTES >> 20} MiB and {_GROWTH} times the size of their values"
            )
        try:
            coordinates = tuple(places.T) if places.ndim == 2 else np.unravel_index(places, shape)
            positions = np.ravel_multi_index(coordinates, shape)
            dense = np.zeros(shape, elements.dtype)
            dense.reshape(-1)[positions] = elements.reshape(positions.shape)
        except (TypeError, ValueError) as error:
            raise InvalidModelError(f"{label} is inconsistent: {error}") from error
        return TensorMetaInfo(values.name, values.type, shape, any_data=Tensor.of(dense))
