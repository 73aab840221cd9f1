"""The user's own inputs, and the outputs that are stored with them."""

import os
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from graphferry._io.file_types import read_head, refuse_stand_in
from graphferry._verify._subjects import Arrays, Subject
from graphferry.errors import InvalidModelError, UsageError
from graphferry.graph import Array, ElementType, Graph, Tensor, Value
from graphferry.plugin import Runner

Data: TypeAlias = str | os.PathLike[str] | Mapping[str, ArrayLike]


def given_sets(
    data: Data,
    source: Subject,
    runners: Sequence[Runner],
    original: Mapping[str, Value],
    outputs_before: Sequence[str],
    frozen: Collection[str],
    graph: Graph,
) -> list[tuple[Arrays, Arrays]]:
    """Sets of inputs for `graph`, each with its stored outputs if it has them all.

    A cut point's values may come from running the source on its `original` inputs. Stored outputs that have
    no names are in the order that the outputs had before any cut.
    """
    sets: list[tuple[Arrays, Arrays]] = []
    outputs = dict(zip(graph.output_names, graph.outputs, strict=True))
    for given in _read(data, [source.runner, *runners], list(original), outputs_before):
        arrays = {name: np.asarray(array) for name, array in given.items()}
        missing = [value.name for value in graph.inputs if value.name not in arrays]
        if missing and not set(missing) & set(original) and set(original) <= {*arrays, *frozen}:
            fed = {name: _typed(arrays[name], value) for name, value in original.items() if name in arrays}
            arrays |= source.run(fed, missing)
        for value in graph.inputs:
            if value.name not in arrays:
                raise InvalidModelError(
                    f"the data has nothing for the input {value.name!r}; it has {list(given)}"
                )
        inputs = {value.name: _typed(arrays[value.name], value) for value in graph.inputs}
        is_whole = outputs.keys() <= arrays.keys()
        sets.append((inputs, {n: _narrowed(arrays[n], v) for n, v in outputs.items()} if is_whole else {}))
    return sets


def _read(
    data: Data, runners: Sequence[Runner], inputs: Sequence[str], outputs: Sequence[str]
) -> Sequence[Mapping[str, ArrayLike]]:
    if isinstance(data, Mapping):
        return [data]
    path = Path(data)
    runner = next((runner for runner in runners if runner.read_data), runners[0])
    if not path.is_dir():
        return [_read_npz(path)]
    if runner.read_data is None:
        raise UsageError(f"{path} is a folder, but the data for a {runner.format} model is an .npz file")
    sets = runner.read_data(path, inputs)
    if runner.read_outputs is None:
        return sets
    return [{**stored, **fed} for fed, stored in zip(sets, runner.read_outputs(path, outputs), strict=True)]


def _narrowed(array: Array, value: Value) -> Array:
    """A stored output in the output's own type, if it is only NumPy's default that differs."""
    type = value.fact.type
    is_alike = type is not None and array.dtype.kind == type.dtype.kind in "fi"
    return array.astype(value.type.dtype) if is_alike else array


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
