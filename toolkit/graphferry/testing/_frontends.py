"""What the toolkit expects of every frontend, as tests."""

import gc
import os
import random
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest

from graphferry import GraphferryError, Model, Toolkit
from graphferry._plugins.options import values_for
from graphferry.errors import PluginError
from graphferry.graph import FileRange, Tensor
from graphferry.opset import infer_facts, standard_ops
from graphferry.plugin import Frontend

_LARGE_BYTES = 64 << 10
_DAMAGES = 60


class FrontendContract(ABC):
    """Subclass it under a name that begins with Test, set `frontend`, and write `sample`."""

    frontend: str
    plugins: Sequence[object] = ()
    """What to load besides the installed plugins."""
    options: Mapping[str, object] = MappingProxyType({})

    @abstractmethod
    def sample(self, folder: Path) -> Path:
        """Write a model that has a weight of 64 KiB or more into a folder, and return its path."""

    def test_claims_its_own_files(self, tmp_path: Path) -> None:
        path, frontend = self.sample(tmp_path), self._frontend()
        assert path.suffix.lower() in frontend.suffixes, f"{path.suffix} is not one of its suffixes"
        if frontend.recognizes:
            assert frontend.recognizes(path.read_bytes()[:1024]), "it does not recognise the sample"
            assert not frontend.recognizes(b"?"), "it recognises anything"
        assert not (frontend.accepts and frontend.accepts(object())), "it accepts any object"

    def test_gives_a_whole_model_in_known_ops(self, tmp_path: Path) -> None:
        graph, ops = self._read(self.sample(tmp_path)).graph.copy(), Toolkit(self.plugins)._registry.ops()
        assert graph.outputs, "the model has no outputs"
        assert all([*graph.output_names, *(x.name for x in graph.inputs)]), "an input or output has no name"
        assert all(x.fact.type for x in graph.inputs), "an input has no element type"
        known = {*standard_ops(), *ops.ops("facts"), *ops.ops("decomposition")}
        unknown = {node.op for node in graph.walk() if not node.is_constant} - known
        assert not unknown, f"neither standard nor defined through graphferry_ops: {sorted(unknown)}"
        infer_facts(graph, ops)

    def test_leaves_weights_on_disk(self, tmp_path: Path) -> None:
        large = [t for t in _tensors(self._read(self.sample(tmp_path))) if t.nbytes >= _LARGE_BYTES]
        assert large, "the sample needs a weight of 64 KiB or more"
        loaded = [tensor for tensor in large if isinstance(tensor.storage, np.ndarray)]
        assert not loaded, f"it loaded {loaded}; store each as a FileRange"

    def test_lists_the_side_files_that_it_reads(self, tmp_path: Path) -> None:
        """The toolkit refuses to write over them."""
        path = self.sample(tmp_path)
        model = self._read(path)
        read = {t.storage.file.path.resolve() for t in _tensors(model) if isinstance(t.storage, FileRange)}
        missing = read - {file.resolve() for file in [path, *model.source_files]}
        assert not missing, f"not in Model.source_files: {sorted(map(str, missing))}"

    def test_gives_a_model_of_its_own_each_time(self, tmp_path: Path) -> None:
        """The toolkit edits it in place."""
        path, frontend = self.sample(tmp_path), self._frontend()
        first, second = (frontend.read(path, values_for(frontend, self.options)) for _ in range(2))
        assert first.graph is not second.graph, "two calls returned one graph"

    def test_prints_nothing(self, tmp_path: Path, capfd: pytest.CaptureFixture[str]) -> None:
        path = self.sample(tmp_path)
        capfd.readouterr()
        self._read(path)
        assert not (printed := "".join(capfd.readouterr())), f"printed {printed!r}"

    def test_closes_its_files(self, tmp_path: Path) -> None:
        path = self.sample(tmp_path)
        gc.collect()
        before = _open_files()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ResourceWarning)
            model = self._read(path)
            gc.collect()
        unclosed = _open_files() > before or any(found.category is ResourceWarning for found in caught)
        assert not unclosed, f"a file was left open by the reading of {model.graph.name or path.name}"

    def test_refuses_damaged_files_without_crashing(self, tmp_path: Path) -> None:
        path, toolkit = self.sample(tmp_path), Toolkit(self.plugins)
        for damage, data in _damaged(path.read_bytes()):
            path.write_bytes(data)
            try:
                toolkit.load(path, options=self.options)
            except PluginError as error:
                raise AssertionError(f"raise InvalidModelError for a file with {damage}: {error}") from error
            except GraphferryError:
                continue

    def _frontend(self) -> Frontend:
        found = [f for f in Toolkit(self.plugins)._registry.frontends if f.name == self.frontend]
        assert len(found) == 1, f"{len(found)} frontends are named {self.frontend!r}"
        return found[0]

    def _read(self, path: Path) -> Model:
        frontend = self._frontend()
        return frontend.read(path, values_for(frontend, self.options))


def _tensors(model: Model) -> list[Tensor]:
    values = (node.outputs[0] for node in model.graph.walk() if node.is_constant)
    return [value.fact.value for value in values if value.fact.value]


def _open_files() -> int:
    """0 on a system that does not say."""
    return len(os.listdir("/dev/fd")) if Path("/dev/fd").is_dir() else 0  # noqa: PTH208


def _damaged(data: bytes) -> Iterator[tuple[str, bytes]]:
    """The damage is near the ends, where formats keep their structure."""
    for size in (1, 5, 20, len(data) // 2, len(data) - 1):
        yield f"only {size} bytes", data[:size]
    dice = random.Random(0)
    for _ in range(_DAMAGES):
        at = dice.randrange(-256, 256) % len(data)
        yield f"byte {at} changed", data[:at] + bytes([data[at] ^ dice.randrange(1, 256)]) + data[at + 1 :]
