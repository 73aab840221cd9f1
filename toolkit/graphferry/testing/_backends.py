"""What the toolkit promises of every backend, as tests."""

import tracemalloc
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest

from graphferry import Cancelled, Model, Progress, Report, Toolkit, hookimpl
from graphferry.graph import Array, ElementType, Fact, FileRange, Graph, SourceFile, Tensor, Value
from graphferry.opset import Builder
from graphferry.postponed import ConstantData, Piece, make_postponed_constant

_SIDE = 48
_LARGE_SIDE = 3072  # 36 MiB of float32.


class BackendContract:
    """Subclass it under a name that begins with Test, and set `backend`."""

    backend: str
    plugins: Sequence[object] = ()
    """What to load besides the installed plugins."""
    options: Mapping[str, object] = MappingProxyType({})

    def build(self, op: Builder, x: Value, weight: Value) -> Value:
        """The tested model's output, from two float32 squares. Override it if the backend lacks Add."""
        return op.Add(x, weight)

    def test_writes_only_through_the_export(self, tmp_path: Path) -> None:
        """Otherwise a failure would leave files behind."""
        report = self._save(tmp_path, _noise(0))
        strays = _contents(tmp_path).keys() - {file.relative_to(tmp_path) for file in report.files}
        assert not strays, f"not written through export.open: {sorted(map(str, strays))}"

    def test_prints_nothing(self, tmp_path: Path, capfd: pytest.CaptureFixture[str]) -> None:
        self._save(tmp_path, _noise(0))
        assert not (printed := "".join(capfd.readouterr())), f"printed {printed!r}; use export.warn"

    def test_one_model_gives_the_same_bytes_in_every_thread(self, tmp_path: Path) -> None:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(lambda k: self._bytes(tmp_path / str(k), _noise(k % 2)), range(4)))
        assert found[:2] == found[2:], "saving one model twice gave different files"
        assert found[0] != found[1], "different weights gave the same files"

    def test_takes_constants_from_the_shared_hook(self, tmp_path: Path) -> None:
        other = _noise(1)
        swap = _Rewriting(lambda _: [other.tobytes()])
        same = self._bytes(tmp_path / "a", _noise(0), swap) == self._bytes(tmp_path / "b", other)
        assert same, "the files do not hold what export.resolve_constant supplied"

    def test_takes_pieces_of_any_size_and_kind(self, tmp_path: Path) -> None:
        weight = _noise(0)
        weight.tofile(tmp_path / "weight")
        middle = FileRange(SourceFile(tmp_path / "weight"), 7, 5000)
        mix = _Rewriting(lambda data: [b"", data[:1], bytearray(data[1:7]), middle, memoryview(data)[5007:]])
        same = self._bytes(tmp_path / "a", weight, mix) == self._bytes(tmp_path / "b", weight)
        assert same, "the files depend on how a constant is cut into pieces"

    def test_writes_a_postponed_constant_as_a_plain_one(self, tmp_path: Path) -> None:
        weight = _noise(0)
        same = self._bytes(tmp_path / "a", lambda: weight) == self._bytes(tmp_path / "b", weight)
        assert same, "a postponed constant is written differently; test nodes with node.is_constant"

    def test_never_holds_a_whole_weight(self, tmp_path: Path) -> None:
        size = 4 * _LARGE_SIDE**2
        with (tmp_path / "zeros").open("wb") as file:
            file.truncate(size)
        stored = FileRange(SourceFile(tmp_path / "zeros"), 0, size)
        self._save(tmp_path / "first", _noise(0))  # So that imports are not counted.
        tracemalloc.start()
        try:
            self._save(tmp_path / "large", Tensor(ElementType.FLOAT, (_LARGE_SIDE, _LARGE_SIDE), stored))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak < size / 2, f"it held {peak >> 20} MiB to write a weight of {size >> 20} MiB"

    def test_can_be_cancelled_and_keeps_earlier_files(self, tmp_path: Path) -> None:
        earlier = self._bytes(tmp_path, _noise(0))

        def cancel(progress: Progress) -> None:
            if progress.stage == "writing" and progress.done:
                raise Cancelled

        with pytest.raises(Cancelled):
            self._save(tmp_path, _noise(1), progress=cancel)
        assert _contents(tmp_path) == earlier, "a cancelled run changed the folder"

    def _save(
        self,
        folder: Path,
        weight: Array | Tensor | Callable[[], Array],
        *plugins: object,
        progress: Callable[[Progress], object] | None = None,
    ) -> Report:
        toolkit, graph = Toolkit([*self.plugins, *plugins]), Graph("sample")
        op = toolkit.builder(graph)
        if callable(weight):
            w = make_postponed_constant(graph, ElementType.FLOAT, (_SIDE, _SIDE), weight, "weight")
        else:
            w = op.constant(weight if isinstance(weight, Tensor) else Tensor.of(weight))
            next(iter(graph)).name, w.names = "weight", ("weight",)
        graph.set_outputs([self.build(op, graph.add_input("x", Fact(w.type, w.shape)), w)], ["y"])
        suffix = "".join(toolkit._registry.backend(self.backend, "").suffixes[:1])
        path = folder / f"model{suffix}"
        return toolkit.save(Model(graph), path, to=self.backend, options=self.options, progress=progress)

    def _bytes(
        self, folder: Path, weight: Array | Callable[[], Array], *plugins: object
    ) -> dict[Path, bytes]:
        self._save(folder, weight, *plugins)
        return _contents(folder)


class _Rewriting:
    """A plugin that hands on the weight as other pieces."""

    def __init__(self, rewrite: Callable[[bytes], Iterable[Piece]]) -> None:
        self._rewrite = rewrite

    @hookimpl(wrapper=True)
    def resolve_constant(self, constant: Value) -> Generator[None, ConstantData, ConstantData]:
        data = yield
        if "weight" not in constant.names:
            return data
        return ConstantData(data.nbytes, self._rewrite(b"".join(data.chunks())))


def _noise(seed: int) -> Array:
    return np.random.default_rng(seed).standard_normal((_SIDE, _SIDE), np.float32)


def _contents(folder: Path) -> dict[Path, bytes]:
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
