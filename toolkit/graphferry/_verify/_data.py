"""The user's own inputs."""

import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from graphferry._io.file_types import read_head, refuse_stand_in
from graphferry._verify._subjects import Subject
from graphferry.errors import InvalidModelError, UsageError
from graphferry.graph import Array, ElementType, Tensor, Value

Data: TypeAlias = str | os.PathLike[str] | Mapping[str, ArrayLike]


def given_inputs(
    data: Data, source: Subject, original: Mapping[str, Value], inputs: Sequence[Value]
) -> list[dict[str, Array]]:
    """Sets of values for `inputs`. A cut point's may come from running the source on its `original` ones."""
    sets = []
    for given in _read(data, source, list(original)):
        arrays = {name: np.asarray(array) for name, array in given.items()}
        missing = [value.name for value in inputs if value.name not in arrays]
        if missing and not set(missing) & set(original) and set(original) <= {*arrays, *source.frozen}:
            fed = {name: _typed(arrays[name], value) for name, value in original.items() if name in arrays}
            arrays |= source.run(fed, missing)
        for value in inputs:
            if value.name not in arrays:
                raise InvalidModelError(
                    f"the data has nothing for the input {value.name!r}; it has {list(given)}"
                )
        sets.append({value.name: _typed(arrays[value.name], value) for value in inputs})
    return sets


def _read(data: Data, source: Subject, names: Sequence[str]) -> Sequence[Mapping[str, ArrayLike]]:
    if isinstance(data, Mapping):
        return [data]
    path = Path(data)
    if not path.is_dir():
        return [_read_npz(path)]
    if source.runner.read_data is None:
        raise UsageError(
            f"{path} is a folder, but the data for a {source.runner.format} model is an .npz file"
        )
    return source.runner.read_data(path, names)


def _read_npz(path: Path) -> dict[str, Array]:
    refuse_stand_in(path, read_head(path))
    if not zipfile.is_zipfile(path):
        raise InvalidModelError(f"{path} is not an .npz file; write one with numpy.savez(path, name=array)")
    try:
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InvalidModelError(f"{path} cannot be read: {error}") from error


def _typed(array: Array, value: Value) -> Array:
    """NumPy's default float64 and int64 are narrowed, but no float becomes an integer."""
    given, type, shape = Tensor.of(array), value.fact.type, value.fact.shape
    fits = shape is None or (
        len(shape) == array.ndim
        and all(dim == size for dim, size in zip(shape, array.shape, strict=True) if isinstance(dim, int))
    )
    if fits and type in (None, given.type):
        return given.numpy()
    if fits and type and given.type is not ElementType.STRING and type is not ElementType.STRING:
        cast = array.astype(type.dtype)
        if type.is_float or (not given.type.is_float and np.array_equal(cast, array)):
            return cast
    raise InvalidModelError(f"the data for {value.name!r} is {given}, but the input is {value.fact}")
