"""A model's file together with the runner for it."""

import functools
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from graphferry._io.file_types import read_head, refuse_stand_in
from graphferry._pipeline.conversion import Conversion
from graphferry._pipeline.loading import choose_frontend, load_model
from graphferry._plugins.registry import Registry
from graphferry._verify._child import Child
from graphferry.errors import InvalidModelError, Unsupported, UsageError
from graphferry.graph import Array, ElementType, Model, Tensor
from graphferry.plugin import Outline, Runner

Arrays = Mapping[str, Array]


@dataclass(frozen=True)
class Subject:
    """One side of a comparison. `path` is what is run: the user's file, or else a conversion of it."""

    label: Path
    path: Path
    runner: Runner
    runtime: str
    child: Child | None = None
    """Runs the runner's session. A runner without one is called in this process."""
    note: str = ""
    prepare: Callable[[Arrays], Arrays] = field(default=lambda inputs: inputs)
    """Gives this side its own form of the inputs, such as with those that the other holds as constants."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """This side's name for each input or output that the other calls something else."""

    def run(self, inputs: Arrays, names: Sequence[str], *replaced: Arrays) -> Arrays:
        """The named tensors. Only a subject with a `child` takes `replaced`, as `Session.run` does."""
        run: Any = (
            functools.partial(self.child.call, "run")
            if self.child
            else functools.partial(self.runner.run, self.path)
        )
        fed = {self.aliases.get(name, name): array for name, array in self.prepare(inputs).items()}
        wanted = {self.aliases.get(name, name): name for name in names}
        try:
            found: Arrays = run(fed, list(wanted), *replaced)
        except Unsupported as error:
            raise Unsupported(f"{self.runtime} cannot load {self.label}: {error}") from error
        except InvalidModelError as error:
            shown = ", ".join(f"{name} {Tensor.of(array)}" for name, array in list(inputs.items())[:4])
            error.args = (f"{self.runtime} cannot run {self.label} on {shown}: {error}",)
            raise
        return {wanted.get(name, name): array for name, array in found.items()}

    @functools.cached_property
    def outline(self) -> Outline | None:
        return self.runner.outline(self.path) if self.runner.outline else None

    @functools.cached_property
    def arithmetic(self) -> ElementType:
        """The narrowest type that the runtime computes this file in."""
        return ElementType(self.child.call("arithmetic")) if self.child else ElementType.FLOAT


class Subjects(ExitStack):
    """Opens subjects, and at its end removes their processes and temporary files."""

    def __init__(self, registry: Registry) -> None:
        super().__init__()
        self._registry = registry

    def source(self, path: Path, shaped: Model) -> Subject:
        format = choose_frontend(self._registry, path)[0].name
        if runner := self._runner(format):
            return self._open(path, path, runner)
        return self._stand_in(path, format, shaped)

    def converted(self, path: Path, format: str | None) -> Subject:
        registry = self._registry
        refuse_stand_in(path, read_head(path))
        backend = registry.backend(format, path.suffix)
        if runner := self._runner(backend.name) or self._runner(backend.dialect):
            return self._open(path, path, runner)
        if not any(frontend.name == backend.name for frontend in registry.frontends):
            raise UsageError(f"no plugin runs or reads {backend.name} files{registry.absentees()}")
        return self._stand_in(path, backend.name, load_model(registry, path, {}, {}))

    def deployed(self, subject: Subject, device: str | None, precision: str | None) -> Subject:
        """The same file on a device and at a precision of the user's choice."""
        if (device or "CPU").upper() == "CPU" and precision in (None, "f32") and subject.child:
            return subject
        if (device or precision) and not subject.child:
            raise UsageError(f"{subject.runtime} offers no choice of device or precision")
        return self._open(subject.label, subject.path, subject.runner, subject.note, device, precision)

    def _open(
        self,
        label: Path,
        path: Path,
        runner: Runner,
        note: str = "",
        device: str | None = None,
        precision: str | None = None,
    ) -> Subject:
        if runner.session is None:
            return Subject(label, path, runner, runner.runtime or runner.format, note=note)
        session = runner.session(path, device, precision)
        child = self.enter_context(closing(Child(session, self._registry.owner(runner))))
        return Subject(label, path, runner, session.runtime or runner.runtime or runner.format, child, note)

    def _runner(self, format: str) -> Runner | None:
        claimants = [runner for runner in self._registry.runners if runner.format == format]
        return self._registry.only(claimants, f"to run {format} files")

    def _stand_in(self, path: Path, format: str, model: Model) -> Subject:
        """For a format with no runner: the model as read, in a format that has one."""
        registry = self._registry
        for backend in sorted(registry.backends, key=lambda backend: backend.name != "ir"):
            if runner := self._runner(backend.name):
                scratch = self.enter_context(tempfile.TemporaryDirectory(prefix="graphferry-"))
                written = Path(scratch, f"model{''.join(backend.suffixes[:1])}")
                Conversion(registry, backend).run(model, written, {})
                device = "Ascend" if format == "ge" else f"a runtime for {format} files"
                note = f"was read back and run in the {backend.name} format: this is not a run on {device}"
                return self._open(path, written, runner, f"{path} {note}")
        raise UsageError(f"no plugin runs {format} files, or any that they convert to{registry.absentees()}")


def model_in(path: Path, source: Path) -> Path:
    """The file that `convert` writes when its destination is a folder. Any other path stays as it is."""
    names = (f"{source.stem}.xml", "openvino_model.xml", f"{source.stem}.air")
    return next((path / name for name in names if os.path.isfile(path / name)), path)  # noqa: PTH113
