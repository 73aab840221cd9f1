"""A model's file together with the runner for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from graphferry._io.file_types import read_head, refuse_stand_in
from graphferry._pipeline.conversion import Conversion
from graphferry._pipeline.loading import choose_frontend, load_model
from graphferry._plugins.registry import Registry
from graphferry.errors import InvalidModelError, Unsupported, UsageError
from graphferry.graph import Array, Model, Tensor
from graphferry.plugin import Outline, Runner


@dataclass(frozen=True)
class Subject:
    """One side of a comparison. `path` is what is run: the user's file, or else a conversion of it."""

    label: Path
    path: Path
    runner: Runner
    frozen: Mapping[str, Array] = field(default_factory=dict)
    """Inputs that this side needs and that the other holds as constants."""
    note: str = ""

    @property
    def runtime(self) -> str:
        return self.runner.runtime or self.runner.format

    def run(self, inputs: Mapping[str, Array], names: Sequence[str]) -> Mapping[str, Array]:
        try:
            return self.runner.run(self.path, {**inputs, **self.frozen}, names)
        except Unsupported as error:
            raise Unsupported(f"{self.runtime} cannot load {self.label}: {error}") from error
        except InvalidModelError as error:
            shown = ", ".join(f"{name} {Tensor.of(array)}" for name, array in list(inputs.items())[:4])
            raise InvalidModelError(f"{self.runtime} cannot run {self.label} on {shown}: {error}") from error

    def outline(self) -> Outline | None:
        return self.runner.outline(self.path) if self.runner.outline else None


def source_subject(
    registry: Registry, path: Path, shaped: Model, frozen: Mapping[str, Array], scratch: Path
) -> Subject:
    format = choose_frontend(registry, path)[0].name
    if runner := _runner(registry, format):
        return Subject(path, path, runner, frozen)
    return _stand_in(registry, path, format, shaped, scratch / "source")


def converted_subject(registry: Registry, path: Path, format: str | None, scratch: Path) -> Subject:
    refuse_stand_in(path, read_head(path))
    format = registry.backend(format, path.suffix).name
    if runner := _runner(registry, format):
        return Subject(path, path, runner)
    if not any(frontend.name == format for frontend in registry.frontends):
        raise UsageError(f"no plugin runs or reads {format} files{registry.absentees()}")
    return _stand_in(registry, path, format, load_model(registry, path, {}, {}), scratch / "converted")


def _runner(registry: Registry, format: str) -> Runner | None:
    return registry.only([r for r in registry.runners if r.format == format], f"to run {format} files")


def _stand_in(registry: Registry, path: Path, format: str, model: Model, stem: Path) -> Subject:
    """For a format with no runner: the model as read, in a format that has one."""
    for backend in registry.backends:
        if runner := _runner(registry, backend.name):
            written = Path(f"{stem}{''.join(backend.suffixes[:1])}")
            Conversion(registry, backend).run(model, written, {})
            device = "Ascend" if format == "ge" else f"a runtime for {format} files"
            note = f"{path} was read back and run in the {backend.name} format: this is not a run on {device}"
            return Subject(path, written, runner, note=note)
    raise UsageError(f"no plugin runs {format} files, or any that they convert to{registry.absentees()}")
